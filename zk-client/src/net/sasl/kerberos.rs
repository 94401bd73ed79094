//! The SASL mechanism GSSAPI (RFC 4752), over the system's Kerberos library.

use std::{fmt, io};

use cross_krb5::{ClientCtx, InitiateFlags, K5Ctx, Step};
use zk_proto::Secret;
use zk_proto::transport::Transport;

use super::{challenge, step};
use crate::net::setup::DialError;

/// The bit for a connection that is not wrapped afterwards, which is all that ZooKeeper does.
const NO_SECURITY_LAYER: u8 = 1;

pub(super) async fn log_in(
    stream: &mut Box<dyn Transport>,
    service: String,
) -> Result<(), DialError> {
    // This may ask the KDC for a ticket.
    let begin = move || {
        let begun = ClientCtx::new(InitiateFlags::empty(), None, &service, None);
        let (pending, token) = begun.map_err(|error| failure(format!("{service}: {error:#}")))?;
        Ok::<_, DialError>((pending, secret(&token)))
    };
    let (mut pending, mut token) = tokio::task::spawn_blocking(begin).await.map_err(failure)??;
    let mut context = loop {
        let answer = challenge(stream, token).await?;
        match pending.step(answer.expose()).map_err(failure)? {
            Step::Continue((next, reply)) => (pending, token) = (next, secret(&reply)),
            Step::Finished((context, reply)) => {
                token = reply.as_deref().map(secret).unwrap_or_default();
                break context;
            }
        }
    };

    let offer = challenge(stream, token).await?;
    let layers = context.unwrap(offer.expose()).map_err(failure)?.first().copied();
    if layers.is_none_or(|layers| layers & NO_SECURITY_LAYER == 0) {
        return Err(DialError::Denied("the server insists on a SASL security layer".into()));
    }
    let choice = secret(&context.wrap(false, &[NO_SECURITY_LAYER, 0, 0, 0]).map_err(failure)?);
    step(stream, choice).await.map(drop)
}

fn secret(token: &[u8]) -> Secret {
    Secret::new(token.to_vec())
}

/// Not final: the KDC may come back, and a ticket may be renewed.
fn failure(error: impl fmt::Display) -> DialError {
    DialError::Io(io::Error::other(format!("Kerberos: {error:#}")))
}
