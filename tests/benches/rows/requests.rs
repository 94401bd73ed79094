//! Servers under a steady load of requests.

use std::time::Duration;

use zk_proto::request::{ANY_VERSION, Auth, SetAcl, WriteOps};
use zk_proto::{Acl, CreateMode, Perms, Request, Secret};
use zk_tests::{TestResult, raw};

use self::Work::*;
use crate::bench::{Bench, Side};
use crate::canned::{Canned, fdatasync_floor};
use crate::load::Load;
use crate::nodes::{self, VALUE};
use crate::table::{Role, Row};

const PARENT: &str = "/row";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Reads,
    ProtectedReads,
    Lists,
    Writes,
    MostlyReads,
    Creates,
    Multis,
}

/// What takes a load.
#[derive(Clone, Copy)]
enum Subject {
    Server(Side),
    Canned,
    Disk,
}

/// A row's members, connections and requests in flight on each, work, and size of a value.
#[derive(Clone, Copy)]
struct Case(usize, (usize, usize), Work, usize);

pub async fn run(bench: &mut Bench) {
    for (name, goal, case) in [
        ("standalone, reads 6x64", 20.0, Case(1, (6, 64), Reads, VALUE)),
        ("standalone, reads 1x1", 2.0, Case(1, (1, 1), Reads, VALUE)),
        ("standalone, writes 6x64", 8.0, Case(1, (6, 64), Writes, VALUE)),
        ("standalone, list 1,000 children 3x8", 2.0, Case(1, (3, 8), Lists, VALUE)),
        ("standalone, ACL-protected reads 6x64", 1.0, Case(1, (6, 64), ProtectedReads, VALUE)),
        ("standalone, 10 KB reads 6x16", 1.0, Case(1, (6, 16), Reads, 10_000)),
        ("standalone, 1 MB reads 3x2", 1.0, Case(1, (3, 2), Reads, 1_000_000)),
        ("3 members, reads 6x64", 5.0, Case(3, (6, 64), Reads, VALUE)),
        ("3 members, writes 6x64", 15.0, Case(3, (6, 64), Writes, VALUE)),
        ("3 members, 90% reads 6x64", 15.0, Case(3, (6, 64), MostlyReads, VALUE)),
        ("3 members, writes 1x1", 2.0, Case(3, (1, 1), Writes, VALUE)),
        ("3 members, writes 64x1", 2.0, Case(3, (64, 1), Writes, VALUE)),
        ("3 members, empty writes 6x64", 1.0, Case(3, (6, 64), Writes, 0)),
        ("3 members, multis of 10 writes 6x16", 1.0, Case(3, (6, 16), Multis, VALUE)),
        ("3 members, sequential creates 6x64", 10.0, Case(3, (6, 64), Creates, VALUE)),
        ("3 members, 100 KB writes 3x8", 2.0, Case(3, (3, 8), Writes, 100_000)),
        ("3 members, 1 MB writes 3x2", 1.0, Case(3, (3, 2), Writes, 1_000_000)),
    ] {
        bench.row(name, async |bench| Ok(case.measure(bench).await?.goal(goal))).await;
    }
}

impl Case {
    async fn measure(self, bench: &mut Bench) -> TestResult<Row> {
        let Self(members, shape, work, size) = self;
        let count = match work {
            Creates => 0,
            _ => (10_000_000 / size.max(1)).min(1_000),
        };
        let paths = nodes::paths(PARENT, count);
        let load = self.load(&paths);
        let mut entries = vec![
            (Role::Ours, Subject::Server(Side::Ours)),
            (Role::Peer("Apache"), Subject::Server(Side::Apache)),
            (Role::Floor("canned"), Subject::Canned),
        ];
        if matches!(work, Writes | Creates | Multis) {
            entries.push((Role::Floor("fdatasync"), Subject::Disk));
        }
        let run = async |bench: &mut Bench, subject, duration: Duration| match subject {
            Subject::Server(side) => {
                let addresses = bench.leader_first(side, members).await?;
                let cluster = bench.servers(side, members).await?;
                nodes::fill(cluster, PARENT, count, size).await?;
                if work == ProtectedReads {
                    nodes::apply(cluster.member(1).address(), paths.iter().map(protect)).await?;
                }
                let run = load.run(load.connect(&addresses).await?, duration, || cluster.usage());
                let measurement = run.await?;
                nodes::clear(cluster, PARENT).await?;
                Ok(measurement)
            }
            Subject::Canned => Canned::start(size, count)?.floor(&load, duration / 4).await,
            Subject::Disk => fdatasync_floor(&load, duration / 4),
        };
        if shape != (1, 1) {
            return bench.in_turn(&entries, run).await;
        }
        let by_median = async |bench: &mut Bench, subject, duration| {
            run(bench, subject, duration).await.map(|run| run.judged_by(run.p50))
        };
        bench.in_rounds(&entries, by_median).await
    }

    fn load(self, paths: &[String]) -> Load {
        let Self(_, shape, work, size) = self;
        let value = nodes::value(size);
        let write = |path: &String| raw::set_data(path, value.clone());
        match work {
            Reads => Load::new(shape, paths.iter().map(raw::get_data)),
            ProtectedReads => Load::new(shape, paths.iter().map(raw::get_data)).after(log_in()),
            Lists => Load::new(shape, [raw::get_children(PARENT)]),
            Writes => Load::new(shape, paths.iter().map(write)),
            MostlyReads => {
                let one = |(n, path)| if n % 10 == 0 { write(path) } else { raw::get_data(path) };
                Load::new(shape, paths.iter().enumerate().map(one))
            }
            Creates => {
                let mode = CreateMode::PersistentSequential;
                Load::new(shape, [raw::create(format!("{PARENT}/node-"), value.clone(), mode)])
            }
            Multis => {
                let multi =
                    |ten: &[String]| Request::Multi(WriteOps(ten.iter().map(write).collect()));
                Load::new(shape, paths.chunks(10).map(multi))
            }
        }
    }
}

fn protect(path: &String) -> Request {
    let acl = ["alice", "bob", "carol"].map(|user| Acl::digest(Perms::ALL, user, "secret"));
    Request::SetAcl(SetAcl { path: Some(path.into()), acl: Some(acl.into()), version: ANY_VERSION })
}

fn log_in() -> Request {
    Request::Auth(Auth {
        kind: 0,
        scheme: "digest".into(),
        credential: Secret::new("carol:secret"),
    })
}
