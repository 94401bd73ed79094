//! Puts a run's rows into `docs/performance.md`, and draws the chart from that page.
//!
//! A table stands between `<!-- rows: A; B -->` and `<!-- end -->`, and holds the rows whose names
//! begin with A or B.

use std::fs;
use std::path::Path;

use zk_tests::TestResult;

use crate::{chart, table};

const START: &str = "<!-- rows: ";
const START_END: &str = " -->\n";
const END: &str = "<!-- end -->";

/// `names` are all the rows that exist, in order. Those that `measured`, a table's lines, lacks keep
/// the figures that they had.
pub fn record(names: &[String], measured: &str) -> TestResult {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let path = docs.join("performance.md");
    let page = update(&fs::read_to_string(&path)?, names, measured)?;
    fs::write(path, &page)?;
    if let Some(name) = names.iter().find(|it| has_row(measured, it) && !has_row(&page, it)) {
        return Err(format!("performance.md has no table for {name:?}").into());
    }
    Ok(fs::write(docs.join("speed.svg"), format!("{}\n", chart::draw(&page)?))?)
}

fn has_row(text: &str, name: &str) -> bool {
    table::lines_of(text, name).next().is_some()
}

fn update(page: &str, names: &[String], measured: &str) -> TestResult<String> {
    let mut sections = page.split(START);
    let mut updated = sections.next().unwrap_or_default().to_owned();
    for section in sections {
        let (prefixes, rest) = section.split_once(START_END).ok_or("a marker is not closed")?;
        let (old, prose) = rest.split_once(END).ok_or(format!("no {END} after {prefixes:?}"))?;
        let belongs = |name: &&String| prefixes.split("; ").any(|it| name.starts_with(it));
        let lines = names.iter().filter(belongs).flat_map(|name| {
            table::lines_of(if has_row(measured, name) { measured } else { old }, name)
        });
        let (header, body) = (table::HEADER, String::from_iter(lines));
        updated += &format!("{START}{prefixes}{START_END}\n{header}{body}\n{END}{prose}");
    }
    Ok(updated)
}
