//! A network on which the test is the server.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::BytesMut;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio_util::codec::FramedRead;
use zk_client::{Builder, Client, Connector, IoFuture, Simulation, Target, Transport};
use zk_proto::response::{Data, write_reply};
use zk_proto::{
    ConnectRequest, ConnectResponse, ErrorCode, EventKind, FrameCodec, Record, Request,
    RequestHeader, Response, Secret, SessionId, Stat, WatcherEvent, Zxid, frame,
};
use zk_tests::{TestResult, within};

pub const SESSION: SessionId = SessionId(0x51);
/// How many bytes a connection holds that the other end has not read.
pub const BUFFER: usize = 4096;

type Resolver = Box<dyn FnMut(&str) -> Option<Vec<IpAddr>> + Send>;

struct Dials {
    resolver: Mutex<Resolver>,
    accepted: mpsc::UnboundedSender<(SocketAddr, DuplexStream)>,
}

impl Connector for Dials {
    fn resolve(&self, host: &str, port: u16) -> IoFuture<Vec<SocketAddr>> {
        let addresses = self.resolver.lock()(host).ok_or_else(|| io::Error::other("no such name"));
        Box::pin(async move { Ok(addresses?.into_iter().map(|ip| (ip, port).into()).collect()) })
    }

    fn connect(&self, _: &str, address: SocketAddr) -> IoFuture<Box<dyn Transport>> {
        let (near, far) = tokio::io::duplex(BUFFER);
        let accepted = self.accepted.send((address, far));
        Box::pin(async move {
            accepted.map_err(|_| io::ErrorKind::ConnectionRefused)?;
            Ok(Box::new(near) as Box<dyn Transport>)
        })
    }
}

/// Dropping it makes every host refuse connections.
pub struct Network {
    dials: Arc<Dials>,
    accepted: mpsc::UnboundedReceiver<(SocketAddr, DuplexStream)>,
}

impl Network {
    /// Every host is an IP address.
    pub fn new() -> Self {
        Self::resolving(|host| Some(vec![host.parse().ok()?]))
    }

    pub fn resolving(resolver: impl FnMut(&str) -> Option<Vec<IpAddr>> + Send + 'static) -> Self {
        let (sender, accepted) = mpsc::unbounded_channel();
        let resolver = Mutex::new(Box::new(resolver) as Resolver);
        Self { dials: Arc::new(Dials { resolver, accepted: sender }), accepted }
    }

    pub fn target(&self, connect_string: &str) -> Target {
        let simulation = Simulation { seed: 1, wall_clock: Arc::new(|| SystemTime::UNIX_EPOCH) };
        let connector = Some(self.dials.clone() as Arc<dyn Connector>);
        Target { connect_string: connect_string.into(), connector, simulation: Some(simulation) }
    }

    /// A client of three hosts, and its first connection.
    pub async fn start(builder: Builder) -> TestResult<(Self, Client, Peer)> {
        let mut network = Self::new();
        let connect = builder.connect(network.target("127.0.0.1,127.0.0.2,127.0.0.3"));
        let (zk, peer) = tokio::join!(connect, network.grant());
        Ok((network, zk?, peer?))
    }

    /// The next connection, with its handshake read and not answered.
    pub async fn accept(&mut self) -> TestResult<Peer> {
        let (address, stream) = within("a dial", self.accepted.recv()).await?.ok_or("no dial")?;
        let mut frames = FramedRead::new(stream, FrameCodec::default());
        let handshake =
            ConnectRequest::decode(&mut &frames.next().await.ok_or("no handshake")??[..])?;
        Ok(Peer { address, handshake, frames, zxid: Zxid(1) })
    }

    /// The next connection, with its session in place.
    pub async fn grant(&mut self) -> TestResult<Peer> {
        let mut peer = self.accept().await?;
        peer.grant().await?;
        Ok(peer)
    }
}

/// The server's end of a connection.
pub struct Peer {
    pub address: SocketAddr,
    pub handshake: ConnectRequest,
    /// What replies carry.
    pub zxid: Zxid,
    frames: FramedRead<DuplexStream, FrameCodec>,
}

impl Peer {
    /// Answers the handshake as an old server does, without the read-only flag.
    pub async fn grant(&mut self) -> TestResult {
        self.grant_for(self.handshake.timeout_ms).await
    }

    pub async fn grant_for(&mut self, timeout_ms: i32) -> TestResult {
        let response = ConnectResponse {
            protocol_version: 0,
            timeout_ms,
            session: SESSION,
            password: Secret::new("password"),
            read_only: None,
        };
        self.send(|out| frame::write(out, |out| response.encode(out))).await
    }

    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut)) -> TestResult {
        let mut out = BytesMut::new();
        write(&mut out);
        Ok(self.frames.get_mut().write_all(&out).await?)
    }

    /// The next request, or nothing once the client has closed the connection.
    pub async fn receive(&mut self) -> TestResult<Option<(i32, Request)>> {
        let Some(frame) = within("a request", self.frames.next()).await? else { return Ok(None) };
        let mut body = &frame?[..];
        let header = RequestHeader::decode(&mut body)?;
        Ok(Some((header.xid, Request::decode(header.opcode, &mut body)?)))
    }

    pub async fn request(&mut self) -> TestResult<(i32, Request)> {
        Ok(self.receive().await?.ok_or("the client closed the connection")?)
    }

    pub async fn reply(&mut self, xid: i32, result: Result<Response, ErrorCode>) -> TestResult {
        let zxid = self.zxid;
        self.send(|out| write_reply(xid, zxid, &result, out)).await
    }

    /// Gives the next request this answer, and returns it.
    pub async fn answer(&mut self, result: Result<Response, ErrorCode>) -> TestResult<Request> {
        let (xid, request) = self.request().await?;
        self.reply(xid, result).await?;
        Ok(request)
    }

    pub async fn event(&mut self, kind: EventKind, path: &str, zxid: Zxid) -> TestResult {
        let event = WatcherEvent { kind, state: WatcherEvent::CONNECTED, path: path.into() };
        self.send(|out| event.write_frame(zxid, out)).await
    }
}

/// The answer to a getData, with null data.
pub fn no_data() -> Result<Response, ErrorCode> {
    Ok(Response::GetData(Data { data: None, stat: Stat::default() }))
}
