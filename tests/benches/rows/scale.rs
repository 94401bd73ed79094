//! Large trees.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::ops::Range;
use std::time::Duration;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use zk_proto::request::WriteOps;
use zk_proto::{CreateMode, Request};
use zk_tests::{Cluster, TestResult, raw};

use crate::bench::{Bench, Side};
use crate::load::Load;
use crate::measurement::Measurement;
use crate::nodes::{self, VALUE};
use crate::table::{Role, Row};

const PARENT: &str = "/large";

pub async fn run(bench: &mut Bench) {
    bench
        .row("standalone, p99 of writes 6x8 across a snapshot of 200,000 nodes", async |bench| {
            let duration = bench.duration();
            let row = bench.beside_apache(async |bench, side| {
                across_a_snapshot(bench.servers(side, 1).await?, duration).await
            });
            Ok(row.await?.goal(1.0))
        })
        .await;

    let mut trees = GrowingTrees::default();
    for (work, name) in ["reads", "writes"].into_iter().enumerate() {
        let name = format!("standalone, random {name} 6x64 over 1,000,000 nodes");
        bench.row(&name, async |bench| trees.row(bench, work).await).await;
    }
}

/// The first run of the load during which a snapshot was begun.
async fn across_a_snapshot(cluster: &Cluster, duration: Duration) -> TestResult<Measurement> {
    let paths = nodes::fill(cluster, PARENT, 200_000, VALUE).await?;
    let value = nodes::value(VALUE);
    let load = Load::new((6, 8), paths[..1_000].iter().map(|it| raw::set_data(it, value.clone())));
    loop {
        // The load starts unmeasured, so the earlier snapshots are listed with the first reading.
        let listings = std::cell::RefCell::new(Vec::new());
        let usage = || {
            listings.borrow_mut().push(snapshots(cluster)?);
            cluster.usage()
        };
        let run = load.run(load.connect(&cluster.addresses()).await?, duration, usage).await?;
        if matches!(&listings.into_inner()[..], [before, after] if !after.is_subset(before)) {
            nodes::clear(cluster, PARENT).await?;
            return Ok(run.judged_by(run.p99));
        }
    }
}

fn snapshots(cluster: &Cluster) -> TestResult<BTreeSet<OsString>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(cluster.member(1).data_dir().join("version-2"))? {
        names.insert(entry?.file_name());
    }
    names.retain(|name| name.as_encoded_bytes().starts_with(b"snapshot."));
    Ok(names)
}

/// Random reads and writes, over 100,000 nodes and then over 1,000,000.
type Growth = [[Measurement; 2]; 2];

/// Each side's tree is grown once, for both rows.
#[derive(Default)]
struct GrowingTrees {
    ours: Option<Growth>,
    apache: Option<Growth>,
}

impl GrowingTrees {
    /// Beside our server with a tenth of the nodes, a flat cost is a ratio of 1.
    async fn row(&mut self, bench: &mut Bench, work: usize) -> TestResult<Row> {
        if self.ours.is_none() {
            let fresh = bench.cluster(Side::Ours, 1)?.start().await?;
            self.ours = Some(grow(fresh, bench.duration()).await?);
        }
        if self.apache.is_none() && bench.with_peers() {
            let warm = bench.take_servers(Side::Apache, 1).await?;
            self.apache = Some(grow(warm, bench.duration()).await?);
        }
        let [small, large] = self.ours.ok_or("ours was not measured")?;
        let row = Row::new(large[work]).with(Role::Aside("ours over 100,000"), small[work]);
        let Some([small, large]) = self.apache else { return Ok(row) };
        let row = row.peer("Apache", large[work]).goal(1.0);
        Ok(row.with(Role::Aside("Apache over 100,000"), small[work]))
    }
}

async fn grow(cluster: Cluster, duration: Duration) -> TestResult<Growth> {
    nodes::fill(&cluster, PARENT, 0, 0).await?;
    let (paths, value) = (nodes::paths(PARENT, 1_000_000), nodes::value(VALUE));
    let grow_by = async |new: Range<usize>| -> TestResult<_> {
        // Multis save Apache most of the time. If one fails, so does the load.
        let create = |path| raw::create(path, value.clone(), CreateMode::Persistent);
        let batches = paths[new.clone()].chunks(20).map(|it| it.iter().map(create).collect());
        nodes::apply(cluster.member(1).address(), batches.map(WriteOps).map(Request::Multi))
            .await?;

        let (paths, mut rng) = (&paths[..new.end], ChaCha8Rng::seed_from_u64(0));
        let chosen = Vec::from_iter(paths.iter().filter_map(|_| paths.choose(&mut rng)));
        let reads = Load::new((6, 64), chosen.iter().map(|it| raw::get_data(*it)));
        let writes = Load::new((6, 64), chosen.iter().map(|it| raw::set_data(*it, value.clone())));
        Ok([reads.on(&cluster, duration).await?, writes.on(&cluster, duration).await?])
    };
    Ok([grow_by(0..100_000).await?, grow_by(100_000..paths.len()).await?])
}
