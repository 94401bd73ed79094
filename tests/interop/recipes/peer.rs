//! Another language's client in a process of its own, driven a line at a time.

use std::process::Command;

use zk_tests::{Dialogue, TestResult, java, within};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/interop/recipes");

pub struct Peer(Dialogue);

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
        let mut peer = Self(Dialogue::start(command)?);
        assert_eq!(peer.answer().await?, "ready");
        Ok(peer)
    }

    pub async fn send(&mut self, command: &str) -> TestResult {
        self.0.send(command).await
    }

    pub async fn answer(&mut self) -> TestResult<String> {
        within("the peer's answer", self.0.answer()).await?
    }

    pub async fn ask(&mut self, command: &str) -> TestResult<String> {
        self.send(command).await?;
        self.answer().await
    }

    pub fn pid(&self) -> TestResult<u32> {
        self.0.pid()
    }
}
