//! Whatever a server may send, into the decoder and into a client with calls in flight.
#![no_main]

use std::time::Duration;

use bytes::BytesMut;
use zk_client::{Client, CreateMode, ReadOp, WriteOp};
use zk_proto::{
    ConnectResponse, OpCode, Record, Response, Secret, SessionId, encode_buffer, frame,
};

mod scripted;

const PATIENCE: Duration = Duration::from_secs(8);

/// Each piece of `input` is a selector, a length of one byte, and a frame's payload.
fn connections(mut input: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let (session, password) = (SessionId(1), Secret::new(vec![0; 16]));
    let grant = ConnectResponse {
        protocol_version: 0,
        timeout_ms: 4000,
        session,
        password,
        read_only: None,
    };
    let mut granted = BytesMut::new();
    frame::write(&mut granted, |out| grant.encode(out));

    let mut connections = vec![vec![granted.to_vec(), Vec::new()]];
    while let Some(&[selector, length]) = input.split_off(..2)
        && let Some(payload) = input.split_off(..usize::from(length))
    {
        match selector % 8 {
            0 => connections.push(vec![Vec::new()]),
            1 => connections.push(vec![granted.to_vec(), Vec::new()]),
            2 => connections.last_mut().unwrap().push(Vec::new()),
            _ => {}
        }
        let mut wire = BytesMut::new();
        encode_buffer(payload, &mut wire);
        connections.last_mut().unwrap().last_mut().unwrap().extend(wire);
    }
    connections
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for opcode in OpCode::ALL {
        let _ = Response::decode(opcode.to_wire(), &mut &*input);
    }
    scripted::in_virtual_time(async {
        // By default these follow the session timeout, and a handshake can grant one of 24 days.
        let client = Client::builder().request_timeout(PATIENCE).give_up_after(PATIENCE);
        let Ok(zk) = client.connect(scripted::target("a:1/root", connections(input))).await else {
            return;
        };
        let calls = async {
            let _ = tokio::join!(
                zk.create("/a", "", CreateMode::EphemeralSequential),
                zk.watch_data("/a"),
                zk.watch_children("/"),
                zk.multi([
                    WriteOp::create("/b", "", CreateMode::Ephemeral),
                    WriteOp::check("/a", None)
                ]),
                zk.multi_read([ReadOp::data("/a"), ReadOp::children("/a")]),
                zk.watch_recursive("/"),
                zk.get_ephemerals("/"),
                zk.get_acl("/"),
                zk.get_config(),
            );
            let _ = zk.close().await;
        };
        tokio::time::timeout(Duration::from_secs(7 * 86_400), calls)
            .await
            .expect("every call ends");
    });
});
