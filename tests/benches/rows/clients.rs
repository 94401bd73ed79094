//! Our client beside the other Rust clients, all on the canned responder.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use tokio::task::JoinSet;
use zk_tests::{TestResult, Usage, raw};

use crate::bench::Bench;
use crate::canned::Canned;
use crate::load::Load;
use crate::measurement::{Latencies, Measurement};
use crate::nodes::VALUE;
use crate::runtime::Flavor;
use crate::table::{Goal, Role, Row};

const PATH: &str = "/row/node-0000000000";

/// Reading the clock for every request would cost as much as some requests do.
const TIMED_ONE_IN: u64 = 16;

/// How many tasks share the session, and how many reads each keeps in flight.
#[derive(Clone, Copy)]
struct Shape(usize, usize);

#[derive(Clone, Copy)]
enum Library {
    Ours,
    ZookeeperClient,
    ZookeeperAsync,
    TokioZookeeper,
    None,
}

pub async fn run(bench: &mut Bench) {
    use Flavor::{CurrentThread, MultiThread};
    let pipelined = &[Goal::Ratio(2.0), Goal::Cpu(1.0 / 3.0)][..];
    let (single, level) = (&[Goal::Ratio(1.0), Goal::Floor(0.9)][..], &[Goal::Ratio(1.0)][..]);
    for (name, goals, flavor, shape) in [
        ("client, 256 reads in flight, current-thread", pipelined, CurrentThread, Shape(1, 256)),
        ("client, 256 reads in flight, multi-thread", pipelined, MultiThread, Shape(1, 256)),
        ("client, one read at a time, current-thread", single, CurrentThread, Shape(1, 1)),
        ("client, one read at a time, multi-thread", single, MultiThread, Shape(1, 1)),
        ("client, 64 tasks on one session, multi-thread", level, MultiThread, Shape(64, 1)),
    ] {
        bench.row(name, async |bench| Ok(compare(bench, flavor, shape).await?.goals(goals))).await;
    }
}

async fn compare(bench: &mut Bench, flavor: Flavor, shape: Shape) -> TestResult<Row> {
    let canned = Canned::start(VALUE, 0)?;
    let bare = Load::new((1, shape.0 * shape.1), [raw::get_data(PATH)]);
    let entries = [
        (Role::Ours, Library::Ours),
        (Role::Peer("zookeeper-client"), Library::ZookeeperClient),
        (Role::Peer("zookeeper-async"), Library::ZookeeperAsync),
        (Role::Peer("tokio-zookeeper"), Library::TokioZookeeper),
        (Role::Floor("bare socket"), Library::None),
    ];
    let measure = async |_: &mut Bench, library, duration| {
        let case = Case { server: canned.address, flavor, shape, duration };
        match library {
            Library::Ours => case.measure::<zk_client::Client>().await,
            Library::ZookeeperClient => case.measure::<zookeeper_client::Client>().await,
            Library::ZookeeperAsync => case.measure::<zookeeper_async::ZooKeeper>().await,
            Library::TokioZookeeper => case.measure::<tokio_zookeeper::ZooKeeper>().await,
            Library::None => canned.floor(&bare, duration).await,
        }
    };
    // Which cores the threads settle on decides much, and is decided anew in each round.
    bench.medians(15, bench.duration() / 8, &entries, measure).await
}

#[derive(Clone, Copy)]
struct Case {
    server: SocketAddr,
    flavor: Flavor,
    shape: Shape,
    duration: Duration,
}

impl Case {
    async fn measure<C: Reader>(self) -> TestResult<Measurement> {
        let measure = async move || {
            let client = Arc::new(C::open(self.server).await?);
            self.drive(&client, self.duration / 4).await?;
            let (before, start) = (Usage::of(std::process::id())?, Instant::now());
            let times = self.drive(&client, self.duration).await?;
            let (elapsed, after) = (start.elapsed(), Usage::of(std::process::id())?);
            let rate = Measurement::rate(times.count(), elapsed).with_latencies(&times);
            // All four clients have lived in this process, so its memory says nothing of one.
            Ok(Measurement { memory: None, ..rate.with_usage(before, after, times.count()) })
        };
        self.flavor.run(measure).await
    }

    async fn drive<C: Reader>(self, client: &Arc<C>, duration: Duration) -> TestResult<Latencies> {
        let (Shape(tasks, in_flight), end) = (self.shape, Instant::now() + duration);
        let tasks = JoinSet::from_iter((0..tasks).map(|_| {
            let client = client.clone();
            async move {
                if in_flight == 1 {
                    return read_until(&*client, end).await;
                }
                let loops = (0..in_flight).map(|_| read_until(&*client, end));
                FuturesUnordered::from_iter(loops).try_concat().await
            }
        }));
        let mut times = Latencies::default();
        for samples in tasks.join_all().await {
            samples?.into_iter().for_each(|time| times.record(time, TIMED_ONE_IN));
        }
        Ok(times)
    }
}

async fn read_until(client: &impl Reader, end: Instant) -> TestResult<Vec<Duration>> {
    let mut samples = Vec::new();
    loop {
        let start = Instant::now();
        if start >= end {
            return Ok(samples);
        }
        for index in 0..TIMED_ONE_IN {
            if client.read().await? != VALUE {
                return Err("a read returned the wrong data".into());
            }
            if index == 0 {
                samples.push(start.elapsed());
            }
        }
    }
}

/// A client, used as its own documentation shows.
trait Reader: Send + Sync + Sized + 'static {
    async fn open(server: SocketAddr) -> TestResult<Self>;

    /// Reads the node, and returns the size of its data.
    fn read(&self) -> impl Future<Output = TestResult<usize>> + Send;
}

impl Reader for zk_client::Client {
    async fn open(server: SocketAddr) -> TestResult<Self> {
        Ok(Self::connect(server.to_string()).await?)
    }

    async fn read(&self) -> TestResult<usize> {
        Ok(self.get_data(PATH).await?.0.len())
    }
}

impl Reader for zookeeper_client::Client {
    async fn open(server: SocketAddr) -> TestResult<Self> {
        Ok(Self::connect(&server.to_string()).await?)
    }

    async fn read(&self) -> TestResult<usize> {
        Ok(self.get_data(PATH).await?.0.len())
    }
}

impl Reader for zookeeper_async::ZooKeeper {
    async fn open(server: SocketAddr) -> TestResult<Self> {
        Ok(Self::connect(&server.to_string(), Duration::from_secs(30), |_| {}).await?)
    }

    async fn read(&self) -> TestResult<usize> {
        Ok(self.get_data(PATH, false).await?.0.len())
    }
}

impl Reader for tokio_zookeeper::ZooKeeper {
    async fn open(server: SocketAddr) -> TestResult<Self> {
        Ok(Self::connect(&server).await.map_err(|error| error.to_string())?.0)
    }

    async fn read(&self) -> TestResult<usize> {
        let node = self.get_data(PATH).await.map_err(|error| error.to_string())?;
        Ok(node.ok_or("no node")?.0.len())
    }
}
