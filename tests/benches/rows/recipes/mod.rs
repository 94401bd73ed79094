//! Our recipes beside Curator's.

mod curator;
mod floor;
mod workloads;

use std::net::SocketAddr;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use zk_client::Client;
use zk_recipes::{Cache, Queue};
use zk_tests::TestResult;

use self::curator::Curator;
use self::workloads::Workload;
use crate::bench::{Bench, Side};
use crate::measurement::Measurement;
use crate::nodes::{self, VALUE};
use crate::table::{Role, Row};

/// Each with its sessions, and the goal on Apache. Of two sessions, one acts and the other sees it.
const WORKLOADS: [(&str, Workload, usize, f64); 15] = [
    ("mutex hand-offs among 1", Workload::Mutex, 1, 2.0),
    ("mutex hand-offs among 8", Workload::Mutex, 8, 2.0),
    ("mutex hand-offs among 64", Workload::Mutex, 64, 2.0),
    ("read-write lock, 6 readers and 2 writers", Workload::RwLock, 8, 1.0),
    ("semaphore of 3 permits among 8", Workload::Semaphore, 8, 1.0),
    ("leader latch hand-overs among 3", Workload::Latch, 3, 1.0),
    ("counter, adds by 1", Workload::Counter, 1, 1.0),
    ("counter, adds by 8", Workload::Counter, 8, 1.0),
    ("barrier set, awaited and removed", Workload::Barrier, 2, 1.0),
    ("double barrier entered and left by 3", Workload::DoubleBarrier, 3, 1.0),
    ("shared value set and seen", Workload::SharedValue, 2, 1.0),
    ("cached node written and seen", Workload::Cache, 2, 1.0),
    ("queue put, take and ack", Workload::Queue, 2, 1.0),
    ("group joined and left, both seen", Workload::Group, 2, 1.0),
    ("service registered and withdrawn, both seen", Workload::Discovery, 2, 1.0),
];

const CACHED: &str = "/cached";
/// A chain of directories shares the nodes. CuratorCache 5.4 fails with more than 65,535 reads
/// outstanding, and can have those of two levels.
const LEVELS: [&str; 4] = [CACHED, "/cached/a", "/cached/a/b", "/cached/a/b/c"];
const CACHED_NODES: usize = 100_000;

/// Who does a workload.
#[derive(Clone, Copy)]
enum Worker {
    Ours,
    Curator,
    Bare,
}

pub async fn run(bench: &mut Bench) {
    let mut contest = Contest::default();
    for (name, workload, sessions, goal) in WORKLOADS {
        let mut entries = vec![
            (Role::Ours, (Worker::Ours, Side::Apache)),
            (Role::Peer("Curator"), (Worker::Curator, Side::Apache)),
        ];
        if workload == Workload::Mutex {
            entries.push((Role::Floor("bare requests"), (Worker::Bare, Side::Apache)));
        }
        let row = async |bench: &mut Bench| {
            Ok(contest.row(bench, workload, sessions, &entries).await?.goal(goal))
        };
        bench.row(&format!("recipes on Apache, {name}"), row).await;
    }
    for (name, workload, sessions, _) in WORKLOADS.into_iter().filter(|it| it.1 == Workload::Mutex)
    {
        let entries = [
            (Role::Ours, (Worker::Ours, Side::Ours)),
            (Role::Peer("Curator on Apache"), (Worker::Curator, Side::Apache)),
            (Role::Aside("Curator on ours"), (Worker::Curator, Side::Ours)),
            (Role::Floor("bare requests"), (Worker::Bare, Side::Ours)),
        ];
        let row = async |bench: &mut Bench| {
            Ok(contest.row(bench, workload, sessions, &entries).await?.goal(5.0))
        };
        bench.row(&format!("recipes on ours, {name}"), row).await;
    }
    bench.row("recipes on ours, queue put, take and ack with 100,000 waiting", queue).await;
    let name = "recipes on Apache, a cache's load of 100,000 nodes";
    bench.row(name, async |bench| cache(bench, &mut contest.curator).await).await;
}

/// What the workloads' rows share.
#[derive(Default)]
struct Contest {
    curator: Curator,
    rounds: usize,
}

impl Contest {
    async fn row(
        &mut self,
        bench: &mut Bench,
        workload: Workload,
        sessions: usize,
        entries: &[(Role, (Worker, Side))],
    ) -> TestResult<Row> {
        if bench.with_peers() && !self.curator.is_warm {
            self.warm_up(bench).await?;
        }
        bench
            .in_rounds(entries, async |bench, (worker, side), duration| {
                let (servers, path) = self.stage(bench, side, sessions).await?;
                match worker {
                    Worker::Ours => workload.rate(&servers, &path, duration).await,
                    Worker::Curator => self.curator.rate(workload, &servers, &path, duration).await,
                    Worker::Bare => floor::hand_offs(&servers, &path, duration).await,
                }
            })
            .await
    }

    async fn warm_up(&mut self, bench: &mut Bench) -> TestResult {
        // A round lasts 5/4 of its duration.
        let each = bench.warm_up().mul_f64(0.8) / WORKLOADS.len() as u32;
        for (_, workload, sessions, _) in WORKLOADS {
            let (servers, path) = self.stage(bench, Side::Apache, sessions).await?;
            self.curator.rate(workload, &servers, &path, each).await?;
            // Our recipes send requests that Curator's do not, and Apache's JVMs must see those too.
            let (servers, path) = self.stage(bench, Side::Apache, sessions).await?;
            workload.rate(&servers, &path, each / 4).await?;
        }
        self.curator.is_warm = true;
        Ok(())
    }

    /// A member for each session, and a path that no round has used.
    async fn stage(
        &mut self,
        bench: &mut Bench,
        side: Side,
        sessions: usize,
    ) -> TestResult<(Vec<SocketAddr>, String)> {
        let members = bench.leader_first(side, 3).await?;
        self.rounds += 1;
        let servers = members.into_iter().cycle().take(sessions).collect();
        Ok((servers, format!("/recipe-{}", self.rounds)))
    }
}

async fn cache(bench: &mut Bench, curator: &mut Curator) -> TestResult<Row> {
    let (duration, warm_up) = (bench.duration(), bench.warm_up());
    let cluster = bench.servers(Side::Apache, 3).await?;
    for parent in LEVELS {
        nodes::fill(cluster, parent, CACHED_NODES / LEVELS.len() - 1, VALUE).await?;
    }
    let server = cluster.member(1).address();
    let zk = Client::connect(server.to_string()).await?;
    let mut load = async || {
        let start = Instant::now();
        let cache = Cache::tree(&zk, CACHED).await?;
        match cache.len() {
            loaded if loaded == CACHED_NODES => Ok(start.elapsed()),
            loaded => Err(format!("loaded {loaded} nodes").into()),
        }
    };
    // Nothing has warmed the servers' code for multiRead yet.
    Measurement::repeat(1, warm_up / 4, &mut load).await?;
    let mut row = Row::new(Measurement::repeat(3, duration, load).await?);
    zk.close().await?;
    if bench.with_peers() {
        let mut load = async || curator.load(server, CACHED, CACHED_NODES).await;
        Measurement::repeat(1, warm_up, &mut load).await?;
        row = row.peer("CuratorCache", Measurement::repeat(3, duration, load).await?).goal(2.0);
    }
    for parent in LEVELS.into_iter().rev() {
        nodes::clear(bench.servers(Side::Apache, 3).await?, parent).await?;
    }
    Ok(row)
}

/// Our queue beside itself with a hundredth of the items. A flat cost is a ratio of 1.
async fn queue(bench: &mut Bench) -> TestResult<Row> {
    let server = bench.cluster(Side::Ours, 1)?;
    let value = nodes::value(VALUE);
    let measure = async |waiting: usize| -> TestResult<Measurement> {
        let cluster = server.clone().start().await?;
        let queue = Queue::new(&Client::connect(cluster.connect_string()).await?, "/queue");
        let puts = stream::repeat_with(|| queue.put(&value)).take(waiting).buffer_unordered(512);
        puts.try_collect::<Vec<_>>().await?;
        let mut consumer = queue.consumer().await?;

        let (mut items, start) = (0, Instant::now());
        while start.elapsed() < bench.duration() {
            queue.put(&value).await?;
            consumer.take().await?.ack().await?;
            items += 1;
        }
        Ok(Measurement::rate(items, start.elapsed()))
    };
    Ok(Row::new(measure(100_000).await?).peer("ours with 1,000", measure(1_000).await?))
}
