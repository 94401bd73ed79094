//! One request, from the call until its answer.

use tracing::Span;
use zk_proto::request::{ANY_VERSION, Versioned, WriteOps};
use zk_proto::{CreateMode, ErrorCode, Request, Response};

use super::WatchId;
use crate::chroot::Strip;
use crate::clock::Moment;
use crate::{Error, Outcome, Result};

/// What a queued request costs beyond its bytes.
const OVERHEAD: usize = 256;

pub(crate) type Responder = oneshot::Sender<Result<Response>>;

/// Why a request is sent, which decides what its answer or its loss leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A caller wants the answer.
    Answer,
    /// The same, and the answer arms this watcher.
    Watch(WatchId),
    /// Adds a credential, which later connections present too.
    AddAuth,
    /// Deletes a node of this session, however long that takes.
    Release,
    /// Finds the nodes to release.
    FindReleased,
    /// Removes a path's watches from the server.
    Unwatch,
    Close,
    /// Puts credentials or watches on a new connection.
    Restore,
    /// Finds out what became of lost writes.
    Recover,
    /// One of the two requests of a lease round.
    Round,
}

pub(crate) struct Call {
    pub(super) request: Request,
    pub(super) purpose: Purpose,
    /// Absent if nobody asked, or once the caller has been answered.
    pub(super) responder: Option<Responder>,
    pub(super) strip: Strip,
    pub(super) xid: i32,
    /// What it counts against the cap on queued bytes.
    pub(super) weight: usize,
    /// Where its frame ends in the connection's stream.
    pub(super) end: u64,
    /// The driver's first turn after the call, so no later than the sending.
    pub(super) queued: Option<Moment>,
    /// How often it was sent again after it proved lost and not applied.
    pub(super) resends: u8,
    /// Boxed, so that a call is only one word larger while nobody traces.
    pub(super) span: Option<Box<Span>>,
}

impl Call {
    #[inline]
    pub(crate) fn new(
        request: Request,
        purpose: Purpose,
        responder: Option<Responder>,
        strip: Strip,
    ) -> Self {
        let span = tracing::trace_span!("request", op = ?request.opcode(), path = request.path());
        let span = (!span.is_disabled()).then(|| Box::new(span));
        Self {
            request,
            purpose,
            responder,
            strip,
            xid: 0,
            weight: 0,
            end: 0,
            queued: None,
            resends: 0,
            span,
        }
    }

    pub(super) fn span_id(&self) -> Option<tracing::Id> {
        self.span.as_ref()?.id()
    }

    pub(super) fn internal(request: Request, purpose: Purpose) -> Self {
        Self::new(request, purpose, None, Strip::default())
    }

    pub(super) fn release(path: String) -> Self {
        Self::internal(Request::Delete(Versioned { path, version: ANY_VERSION }), Purpose::Release)
    }

    /// A write that changes nothing. It checks the real root, which always exists; if that is not
    /// readable, the failure is committed just the same.
    pub(super) fn empty_write(purpose: Purpose) -> Self {
        let check = Request::Check(Versioned { path: "/".into(), version: ANY_VERSION });
        Self::internal(Request::Multi(WriteOps(vec![check])), purpose)
    }

    pub(super) fn set_size(&mut self, size: usize) {
        self.weight = size + OVERHEAD;
    }

    /// Whether the cap on queued bytes and the deadline apply.
    #[inline]
    pub(super) fn is_callers(&self) -> bool {
        matches!(self.purpose, Purpose::Answer | Purpose::Watch(_) | Purpose::AddAuth)
    }

    pub(super) fn is_callers_write(&self) -> bool {
        self.purpose == Purpose::Answer && self.request.opcode().is_write()
    }

    pub(super) fn path(&self) -> &str {
        self.request.path().unwrap_or_default()
    }

    pub(super) fn succeed(&mut self, response: Response) {
        if let Some(responder) = self.responder.take() {
            let _ = responder.send(Ok(response));
        }
    }

    /// Answers the caller. Only a write that may have been sent has an unknown outcome.
    pub(super) fn fail(&mut self, error: impl Into<Error>, maybe_applied: bool) {
        if let Some(responder) = self.responder.take() {
            let unknown = maybe_applied && self.request.opcode().is_write();
            let outcome = if unknown { Outcome::Unknown } else { Outcome::NotApplied };
            let error = describe(error.into(), &self.request, self.strip);
            let _ = responder.send(Err(error.with_outcome(outcome)));
        }
    }
}

pub(super) fn describe(error: Error, request: &Request, strip: Strip) -> Error {
    error.during(request.opcode(), request.path().map(|path| strip.apply(path)))
}

/// The mode of a create that makes an ephemeral node.
pub(super) fn ephemeral_mode(request: &Request) -> Option<CreateMode> {
    let Request::Create2(create) = request else { return None };
    CreateMode::from_wire(create.mode, Default::default()).filter(|mode| mode.is_ephemeral())
}

/// The position and the code of the operation that made a multi fail.
pub(super) fn culprit(response: &Response) -> Option<(usize, ErrorCode)> {
    let Response::Multi(results) = response else { return None };
    let code = |result: &zk_proto::OpResult| result.as_ref().err().copied();
    let mut codes = results.0.iter().map(code).enumerate();
    codes.find_map(|(index, code)| Some((index, code.filter(|&code| code != ErrorCode::Ok)?)))
}

/// The names that a sequential create can have been given to make `path`. A counter that has wrapped
/// is negative and at first takes eleven characters, so `/n-2000000000` has two.
pub(super) fn sequence_prefixes(path: &str) -> impl Iterator<Item = &str> {
    [10, 11].into_iter().filter_map(|length| {
        let (prefix, suffix) = path.split_at_checked(path.len().checked_sub(length)?)?;
        (format!("{:010}", suffix.parse::<i32>().ok()?) == suffix).then_some(prefix)
    })
}
