//! The requests that no mutex can do without, sent bare.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use zk_proto::request::Read;
use zk_proto::{CreateMode, Request};
use zk_tests::{RawConnection, TestResult, raw};

use crate::measurement::Measurement;
use crate::nodes;

/// Hand-offs a second below the new node `path`, with a session on each of `servers`.
pub async fn hand_offs(
    servers: &[SocketAddr],
    path: &str,
    duration: Duration,
) -> TestResult<Measurement> {
    let mut sessions = try_join_all(servers.iter().map(RawConnection::connect)).await?;
    sessions[0].call(&raw::create(path, "", CreateMode::Container)).await??;
    let nodes = nodes::paths(path, sessions.len());
    let (mut count, mut timed, start) = (0, Duration::ZERO, Instant::now());
    while start.elapsed() < duration {
        let (hand_offs, time) = match &mut sessions[..] {
            [session] => (1, alone(session, path, &nodes[0]).await?),
            line => (line.len() - 1, down_the_line(line, &nodes).await?),
        };
        (count, timed) = (count + hand_offs as u64, timed + time);
    }
    try_join_all(sessions.iter_mut().map(|it| it.call(&Request::CloseSession))).await?;
    Ok(Measurement::rate(count, timed))
}

/// A create, a listing and a delete share one round trip.
async fn alone(session: &mut RawConnection, path: &str, node: &str) -> TestResult<Duration> {
    let start = Instant::now();
    nodes::send(session, [create(node), raw::get_children(path), raw::delete(node)]).await?;
    Ok(start.elapsed())
}

/// Each deletes its node on hearing that the one before has gone. Getting in line is not timed, as
/// a waiter can do that while others hold the lock.
async fn down_the_line(line: &mut [RawConnection], nodes: &[String]) -> TestResult<Duration> {
    let creates = line.iter_mut().zip(nodes).map(|(it, node)| nodes::send(it, [create(node)]));
    try_join_all(creates).await?;
    let watches = line[1..].iter_mut().zip(nodes).map(|(session, ahead)| {
        let watch = Request::GetData(Read { path: ahead.clone(), watch: true });
        nodes::send(session, [raw::sync(), watch])
    });
    try_join_all(watches).await?;

    let (last, start) = (line.len() - 1, Instant::now());
    for holder in 0..last {
        line[holder].send(&raw::delete(&nodes[holder]));
        line[holder].flush().await?;
        line[holder + 1].event().await?;
    }
    let elapsed = start.elapsed();

    line[last].send(&raw::delete(&nodes[last]));
    for session in line {
        session.reply().await?.result?;
    }
    Ok(elapsed)
}

fn create(node: &str) -> Request {
    raw::create(node, "", CreateMode::Ephemeral)
}
