//! One round trip on a connection that has no session yet, and how an attempt can fail.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zk_proto::transport::Transport;

/// The limit on a frame before the session is in place. Kerberos tokens are the largest.
const MAX_SETUP_FRAME: usize = 128 * 1024;

/// Why an attempt failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error("cannot resolve: {0}")]
    Resolve(io::Error),
    #[error("no answer within {0:.1?}")]
    Silent(Duration),
    #[error("closed the connection without an answer")]
    HungUp,
    #[error("is read-only and gives no session, as localSessionsEnabled is off")]
    NoLocalSessions,
    #[error("does not speak the ZooKeeper protocol")]
    Garbled,
    #[error("{0}")]
    Io(io::Error),
    /// What each of a host's several addresses did.
    #[error("{}", list_failures(.0))]
    Several(Vec<(SocketAddr, DialError)>),
    /// No other server would decide otherwise.
    #[error("{0}")]
    #[cfg_attr(
        not(any(feature = "sasl-digest", feature = "sasl-gssapi")),
        expect(dead_code, reason = "only SASL can be denied before the session is in place")
    )]
    Denied(String),
}

impl DialError {
    pub(super) fn of_addresses(mut failures: Vec<(SocketAddr, Self)>) -> Self {
        if failures.len() > 1 {
            failures.sort_by_key(|&(address, _)| address);
            return Self::Several(failures);
        }
        let no_address = || Self::Resolve(io::Error::other("it has no address"));
        failures.pop().map_or_else(no_address, |(_, error)| error)
    }

    pub(super) fn ran_out_of_time(&self) -> bool {
        match self {
            Self::Several(failures) => failures.iter().any(|(_, error)| error.ran_out_of_time()),
            error => matches!(error, Self::Silent(_)),
        }
    }
}

fn list_failures(failures: &[(SocketAddr, DialError)]) -> String {
    let each = failures.iter().map(|(address, error)| format!("{error} (at {})", address.ip()));
    each.collect::<Vec<_>>().join(", ")
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::HungUp } else { Self::Io(error) }
    }
}

/// Sends one frame and reads one, and not a byte more.
pub(super) async fn exchange(
    stream: &mut Box<dyn Transport>,
    write_frame: impl FnOnce(&mut BytesMut),
) -> Result<Vec<u8>, DialError> {
    let mut out = BytesMut::new();
    write_frame(&mut out);
    stream.write_all(&out).await?;
    stream.flush().await?;
    let length = usize::try_from(stream.read_i32().await?).ok();
    let length = length.filter(|&length| length <= MAX_SETUP_FRAME).ok_or(DialError::Garbled)?;
    let mut payload = vec![0; length];
    stream.read_exact(&mut payload).await?;
    Ok(payload)
}
