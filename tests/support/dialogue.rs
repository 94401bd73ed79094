//! A program that is driven a line at a time.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::TestResult;

/// A running program. Its errors go to our stderr, and dropping this kills it.
pub struct Dialogue {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Dialogue {
    /// Runs `command`.
    pub fn start(command: impl Into<Command>) -> TestResult<Self> {
        let mut command = command.into();
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let input = child.stdin.take().ok_or("no stdin")?;
        let output = BufReader::new(child.stdout.take().ok_or("no stdout")?).lines();
        Ok(Self { child, input, output })
    }

    /// Writes one line.
    pub async fn send(&mut self, line: &str) -> TestResult {
        Ok(self.input.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// Reads one line, with no deadline.
    pub async fn answer(&mut self) -> TestResult<String> {
        Ok(self.output.next_line().await?.ok_or("the peer exited")?)
    }

    /// The program's process id.
    pub fn pid(&self) -> TestResult<u32> {
        Ok(self.child.id().ok_or("the peer exited")?)
    }
}
