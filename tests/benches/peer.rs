//! Peers that are Java programs.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;
use zk_tests::{Dialogue, TestResult, java};

use crate::measurement::Latencies;

/// `java/<source>` with ZooKeeper and Curator on its class path, and a place for files it leaves.
fn command(source: &str) -> TestResult<(Command, TempDir)> {
    let class_path =
        java::class_path(&[java::ZOOKEEPER, java::CURATOR, java::DISCOVERY, &["curator-test"]]);
    let (mut command, scratch) = (Command::from(java::command(&class_path)), tempfile::tempdir()?);
    command.arg(format!("-Djava.io.tmpdir={}", scratch.path().display()));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("java").join(source)).kill_on_drop(true);
    Ok((command, scratch))
}

/// Runs `java/<source>`, and returns what it prints.
pub async fn java(source: &str, arguments: &[&str]) -> TestResult<String> {
    let (mut command, _scratch) = command(source)?;
    let output = command.args(arguments).stdin(Stdio::null()).output().await?;
    if !output.status.success() {
        return Err(format!("{source}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Starts `java/<source>`, and gives the place for its files with it.
pub fn dialogue(source: &str) -> TestResult<(Dialogue, TempDir)> {
    let (command, scratch) = command(source)?;
    Ok((Dialogue::start(command)?, scratch))
}

/// The times in `output`, which has one number of nanoseconds on each line.
pub fn times(output: &str) -> TestResult<Latencies> {
    let mut times = Latencies::default();
    for line in output.lines() {
        times.record(Duration::from_nanos(line.parse()?), 1);
    }
    if times.count() == 0 { Err("the peer reported no time".into()) } else { Ok(times) }
}
