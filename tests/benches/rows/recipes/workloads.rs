//! What our recipes are made to do. `java/CuratorRecipes.java` has Curator do the same.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::{try_join, try_join_all};
use futures::{Stream, TryStreamExt};
use tokio::time::sleep;
use zk_client::{Client, CreateMode};
use zk_recipes::{
    Barrier, Cache, Change, Counter, Delivery, Discovery, DoubleBarrier, Group, Instance,
    LeaderLatch, Member, Mutex, Queue, RwLock, Semaphore, SharedValue,
};
use zk_tests::TestResult;

use crate::measurement::Measurement;
use crate::nodes::VALUE;

const DATA: [u8; VALUE] = [0; VALUE];

/// A step to repeat. The Java side knows it by this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Mutex,
    RwLock,
    Semaphore,
    Latch,
    Counter,
    Barrier,
    DoubleBarrier,
    SharedValue,
    Cache,
    Queue,
    Group,
    Discovery,
}

impl Workload {
    /// Steps a second, with a session on each of `servers`, after a quarter of `duration` unmeasured.
    pub async fn rate(
        self,
        servers: &[SocketAddr],
        path: &str,
        duration: Duration,
    ) -> TestResult<Measurement> {
        let sessions = servers.iter().map(|server| Client::connect(server.to_string()));
        let round = Round { sessions: try_join_all(sessions).await?, path, done: Cell::new(0) };
        let measure = async {
            // The first steps make the parents and form the line.
            while round.done.get() < servers.len() as u64 {
                sleep(Duration::from_millis(1)).await;
            }
            sleep(duration / 4).await;
            let (before, start) = (round.done.get(), Instant::now());
            sleep(duration).await;
            Measurement::rate(round.done.get() - before, start.elapsed())
        };
        let rate = tokio::select! {
            rate = measure => rate,
            Err(error) = round.run(self) => return Err(error),
        };
        try_join_all(round.sessions.iter().map(Client::close)).await?;
        Ok(rate)
    }
}

struct Round<'a> {
    sessions: Vec<Client>,
    path: &'a str,
    done: Cell<u64>,
}

impl Round<'_> {
    /// Works until it fails or is dropped.
    async fn run(&self, workload: Workload) -> TestResult {
        let path = self.path;
        match workload {
            // Dropping the guard does not wait for the delete; Curator's only release does.
            Workload::Mutex => {
                self.on_each(async |_, zk| Mutex::new(zk, path).lock().await.map(drop)).await
            }
            Workload::RwLock => {
                self.on_each(async |index, zk| match index % 4 {
                    0 => RwLock::new(zk, path).write().await?.release().await,
                    _ => RwLock::new(zk, path).read().await?.release().await,
                })
                .await
            }
            Workload::Semaphore => {
                self.on_each(async |_, zk| {
                    Semaphore::new(zk, path, 3).acquire().await?.release().await
                })
                .await
            }
            // Curator's `close` does not wait for the delete either.
            Workload::Latch => {
                self.on_each(async |_, zk| {
                    LeaderLatch::join(zk, path, "id").await?.leadership().await.map(drop)
                })
                .await
            }
            Workload::Counter => {
                self.on_each(async |_, zk| Counter::new(zk, path).add(1).await.map(drop)).await
            }
            Workload::Barrier => self.barrier().await,
            Workload::DoubleBarrier => self.double_barrier().await,
            Workload::SharedValue => self.shared_value().await,
            Workload::Cache => self.cache().await,
            Workload::Queue => self.queue().await,
            Workload::Group => self.group().await,
            Workload::Discovery => self.discovery().await,
        }
    }

    async fn repeat(&self, mut step: impl AsyncFnMut() -> TestResult) -> TestResult {
        loop {
            step().await?;
            self.done.update(|done| done + 1);
        }
    }

    /// Every session repeats `step` at its own pace.
    async fn on_each(
        &self,
        step: impl AsyncFn(usize, &Client) -> zk_recipes::Result<()>,
    ) -> TestResult {
        let contend = async |(index, zk)| self.repeat(async || Ok(step(index, zk).await?)).await;
        try_join_all(self.sessions.iter().enumerate().map(&contend)).await.map(drop)
    }

    /// The recipe on the session that acts, and on the one that looks on.
    fn pair<'a, T>(&'a self, new: impl Fn(&'a Client, &'a str) -> T) -> (T, T) {
        (new(&self.sessions[0], self.path), new(&self.sessions[1], self.path))
    }

    async fn barrier(&self) -> TestResult {
        let (setter, waiter) = self.pair(Barrier::new);
        self.repeat(async || {
            setter.set().await?;
            try_join(waiter.wait(), setter.remove()).await?;
            Ok(())
        })
        .await
    }

    async fn double_barrier(&self) -> TestResult {
        let new = |zk| DoubleBarrier::new(zk, self.path, self.sessions.len());
        let barriers = Vec::from_iter(self.sessions.iter().map(new));
        self.repeat(async || {
            let members = try_join_all(barriers.iter().map(DoubleBarrier::enter)).await?;
            try_join_all(members.into_iter().map(Member::leave)).await?;
            Ok(())
        })
        .await
    }

    async fn shared_value(&self) -> TestResult {
        let (writer, reader) = self.pair(SharedValue::new);
        let mut values = reader.watch();
        self.repeat(async || {
            let data = self.done.get().to_string();
            let seen = hear(&mut values, |value| value.as_ref().is_some_and(|it| it.data == data));
            try_join(seen, async { Ok(writer.set(&data).await?) }).await.map(drop)
        })
        .await
    }

    async fn cache(&self) -> TestResult {
        let (writer, reader) = self.pair(|zk, _| zk);
        reader.create(self.path, "", CreateMode::Persistent).await?;
        let cache = Cache::tree(reader, self.path).await?;
        let mut changes = cache.changes();
        hear(&mut changes, |change| *change == Change::Initialized).await?;
        self.repeat(async || {
            writer.set_data(self.path, DATA, None).await?;
            hear(&mut changes, |change| matches!(change, Change::Updated { .. })).await
        })
        .await
    }

    /// The next item is put once the last is taken, so the put overlaps the ack, as in Curator.
    async fn queue(&self) -> TestResult {
        let (producer, queue) = self.pair(Queue::new);
        let (mut consumer, mut taken) = (queue.consumer().await?, None::<Delivery>);
        self.repeat(async || {
            let next = async {
                if let Some(item) = taken.take() {
                    item.ack().await?;
                }
                consumer.take().await
            };
            taken = Some(try_join(next, producer.put(DATA)).await?.0);
            Ok(())
        })
        .await
    }

    async fn group(&self) -> TestResult {
        let (group, onlooker) = self.pair(Group::new);
        let members = onlooker.watch().await?;
        let mut changes = members.changes();
        self.repeat(async || {
            let membership = group.join("member", DATA).await?;
            hear(&mut changes, |members| members.len() == 1).await?;
            membership.close().await?;
            hear(&mut changes, |members| members.is_empty()).await
        })
        .await
    }

    async fn discovery(&self) -> TestResult {
        let (discovery, onlooker) = self.pair(Discovery::new);
        let provider = onlooker.provider("api").await?;
        let mut changes = provider.changes();
        let instance = Instance::new("api", "10.0.0.1", 80).with_id("id");
        self.repeat(async || {
            let registered = discovery.register(instance.clone()).await?;
            hear(&mut changes, |instances| instances.len() == 1).await?;
            registered.unregister().await?;
            hear(&mut changes, Vec::is_empty).await
        })
        .await
    }
}

/// Reads `stream` up to the `expected` item.
async fn hear<T>(
    stream: &mut (impl Stream<Item = zk_recipes::Result<T>> + Unpin),
    expected: impl Fn(&T) -> bool,
) -> TestResult {
    while !expected(&stream.try_next().await?.ok_or("the changes have ended")?) {}
    Ok(())
}
