//! The headline ratios as a bar chart.

use svg::Document;
use svg::node::element::{Line, Rectangle, Text, Title};
use zk_tests::TestResult;

use crate::table::{self, Comparison};

/// Each bar's label, and its row.
const HEADLINES: [(&str, &str); 6] = [
    ("Pipelined reads, 1 server", "standalone, reads 6x64"),
    ("Pipelined durable writes, 3 members", "3 members, writes 6x64"),
    ("Leader killed to next write", "3 members, leader killed to next write"),
    ("3 members in a test, to first write", "embedded, 3 members, start to first write"),
    ("Mutex among 8, on our server", "recipes on ours, mutex hand-offs among 8"),
    ("One session, 256 reads in flight", "client, 256 reads in flight, current-thread"),
];

// The background is the page's, so both colours must show on white and on black.
const INK: &str = "#737c87";
const BAR: &str = "#2f81f7";

const WIDTH: f64 = 810.0;
const TOP: f64 = 44.0;
const ROW_HEIGHT: f64 = 48.0;
const AXIS_LEFT: f64 = 330.0;
const AXIS_WIDTH: f64 = 400.0;

/// Draws the headlines that the tables in `page` have, each against its strongest peer.
pub fn draw(page: &str) -> TestResult<Document> {
    let bars = Vec::from_iter(HEADLINES.into_iter().filter_map(|(label, row)| {
        let comparisons = table::lines_of(page, row).filter_map(Comparison::parse);
        Some((label, comparisons.min_by(|a, b| a.ratio.total_cmp(&b.ratio))?))
    }));
    let most = bars.iter().map(|(_, it)| it.ratio).reduce(f64::max).ok_or("no row to chart")?;
    let most = most.max(10.0);
    let x = |ratio: f64| (AXIS_LEFT + AXIS_WIDTH * ratio.max(1.0).log(most)).round();
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;

    let title = "Times faster than the peer (logarithmic scale)";
    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, bottom + 28.0))
        .set("width", WIDTH)
        .set("role", "img")
        .set("font-family", "system-ui, Helvetica, Arial, sans-serif")
        .set("fill", INK)
        .add(Title::new(title))
        .add(text(title, AXIS_LEFT, 26.0, 14));
    for tick in (0..=most.log10() as i32).map(|power| 10_f64.powi(power)) {
        let line = Line::new().set("x1", x(tick)).set("x2", x(tick));
        // Only the first is a whole line: the others would cross the figures.
        let line =
            line.set("y1", if tick == 1.0 { TOP } else { bottom - 4.0 }).set("y2", bottom + 4.0);
        chart = chart
            .add(line.set("stroke", INK))
            .add(text(format!("{tick}x"), x(tick), bottom + 18.0, 12).set("text-anchor", "middle"));
    }
    for (index, (label, Comparison { ours, peer, ratio })) in bars.into_iter().enumerate() {
        let top = TOP + ROW_HEIGHT * index as f64;
        let caption =
            |words, y, size| text(words, AXIS_LEFT - 12.0, y, size).set("text-anchor", "end");
        let bar = Rectangle::new().set("x", AXIS_LEFT).set("y", top + 11.0).set("fill", BAR);
        let figure = text(format!("{ratio}x"), x(ratio) + 8.0, top + 30.0, 16);
        chart = chart
            .add(caption(label.to_owned(), top + 21.0, 14).set("font-weight", 600))
            .add(caption(format!("{ours} against {peer}"), top + 37.0, 12))
            .add(bar.set("width", x(ratio) - AXIS_LEFT).set("height", 26))
            .add(figure.set("fill", BAR).set("font-weight", 700));
    }
    Ok(chart)
}

fn text(words: impl Into<String>, x: f64, y: f64, size: u32) -> Text {
    Text::new(words).set("x", x).set("y", y).set("font-size", size)
}
