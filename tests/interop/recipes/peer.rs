//! Another language's client in a process of its own, driven a line at a time.

use std::process::{Command, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use zk_tests::{TestResult, java, within};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/recipes");

pub struct Peer {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    pub async fn curator(connect_string: &str) -> TestResult<Self> {
        let mut java =
            java::command(&java::class_path(&[java::ZOOKEEPER, java::CURATOR, java::DISCOVERY]));
        java.args(java::SHORT_LIVED).arg(format!("{SOURCES}/CuratorPeer.java")).arg(connect_string);
        Self::start(java).await
    }

    pub async fn kazoo(connect_string: &str) -> TestResult<Self> {
        let mut python = Command::new("/usr/bin/python3");
        python.arg(format!("{SOURCES}/kazoo_peer.py")).arg(connect_string);
        Self::start(python).await
    }

    /// Runs `command` up to its line `ready`.
    pub async fn start(command: Command) -> TestResult<Self> {
        let mut command = tokio::process::Command::from(command);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let input = child.stdin.take().ok_or("no stdin")?;
        let output = BufReader::new(child.stdout.take().ok_or("no stdout")?).lines();
        let mut peer = Self { child, input, output };
        assert_eq!(peer.answer().await?, "ready");
        Ok(peer)
    }

    pub async fn send(&mut self, command: &str) -> TestResult {
        Ok(self.input.write_all(format!("{command}\n").as_bytes()).await?)
    }

    pub async fn answer(&mut self) -> TestResult<String> {
        Ok(within("the peer's answer", self.output.next_line()).await??.ok_or("the peer exited")?)
    }

    pub async fn ask(&mut self, command: &str) -> TestResult<String> {
        self.send(command).await?;
        self.answer().await
    }

    pub fn pid(&self) -> TestResult<u32> {
        Ok(self.child.id().ok_or("the peer exited")?)
    }
}
