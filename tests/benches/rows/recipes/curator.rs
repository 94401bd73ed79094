//! Curator's recipes, all in one JVM.

use std::net::SocketAddr;
use std::time::Duration;

use tempfile::TempDir;
use zk_tests::{Dialogue, TestResult};

use super::workloads::Workload;
use crate::measurement::{Figure, Measurement};
use crate::peer;

/// The JVM starts with the first question, and again after a failure.
#[derive(Default)]
pub struct Curator {
    jvm: Option<(Dialogue, TempDir)>,
    /// Whether this JVM has been through every workload.
    pub is_warm: bool,
}

impl Curator {
    /// Curator's [`Workload::rate`].
    pub async fn rate(
        &mut self,
        workload: Workload,
        servers: &[SocketAddr],
        path: &str,
        duration: Duration,
    ) -> TestResult<Measurement> {
        let servers = Vec::from_iter(servers.iter().map(SocketAddr::to_string)).join(",");
        let question = format!("{workload:?} {servers} {path} {}", duration.as_millis());
        Ok(Figure::Rate(self.ask(&question).await?).into())
    }

    /// How long a cache takes to load the tree at `path`, which has this many `nodes`.
    pub async fn load(
        &mut self,
        server: SocketAddr,
        path: &str,
        nodes: usize,
    ) -> TestResult<Duration> {
        Ok(Duration::from_nanos(self.ask(&format!("load {server} {path} {nodes}")).await? as u64))
    }

    async fn ask(&mut self, question: &str) -> TestResult<f64> {
        // Taken out meanwhile, so that a JVM that fails or hangs is not asked again.
        let Self { jvm, is_warm } = std::mem::take(self);
        let (mut jvm, scratch) = jvm.map_or_else(|| peer::dialogue("CuratorRecipes.java"), Ok)?;
        jvm.send(question).await?;
        let answer = jvm.answer().await?.parse()?;
        *self = Self { jvm: Some((jvm, scratch)), is_warm };
        Ok(answer)
    }
}
