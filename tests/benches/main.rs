//! `cargo bench`: every row measures us and a peer in the same run, the same way.
//!
//! To add rows, write a file in `rows/` and call it from [`rows::run`].

mod bench;
mod binary;
mod canned;
mod chart;
mod load;
mod measurement;
mod nodes;
mod peer;
mod record;
mod rows;
mod runtime;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use zk_tests::TestResult;

use crate::bench::Bench;

/// Prints a Markdown table on stdout, and progress on stderr.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    /// Run only the rows whose names contain one of these
    filters: Vec<String>,
    /// Print the rows' names and run nothing
    #[arg(long)]
    list: bool,
    /// Leave out the peers and the floors, as when profiling
    #[arg(long)]
    ours_only: bool,
    /// Put the rows measured into docs/performance.md, and draw docs/speed.svg from it
    #[arg(long, conflicts_with_all = ["list", "ours_only"])]
    record: bool,
    /// How long a row's load runs
    #[arg(long, default_value = "2", value_name = "SECONDS", value_parser = seconds)]
    duration: Duration,
    /// How long a JVM works before it is measured
    #[arg(long, default_value = "20", value_name = "SECONDS", value_parser = seconds)]
    warm_up: Duration,
    /// Measure this zk-testserver binary rather than build one
    #[arg(long, value_name = "ABSOLUTE_PATH")]
    server: Option<PathBuf>,
    /// Measure this zk-cli binary rather than build one
    #[arg(long, value_name = "ABSOLUTE_PATH")]
    shell: Option<PathBuf>,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
    /// Be the canned responder instead.
    #[arg(long, hide = true)]
    respond: bool,
}

fn seconds(text: &str) -> TestResult<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> TestResult<ExitCode> {
    let options = Options::parse();
    if options.respond {
        return canned::serve().map(|()| ExitCode::SUCCESS);
    }
    rlimit::increase_nofile_limit(65_536)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut bench = Bench::new(options);
        tokio::select! {
            () = rows::run(&mut bench) => {}
            _ = tokio::signal::ctrl_c() => return Err("interrupted".into()),
        }
        bench.finish()
    })
}
