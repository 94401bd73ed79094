//! The session as a state machine, with no I/O and no clock.
//!
//! Handles add calls with [`Machine::submit`], which encodes them at once into one buffer. The
//! driver reports what the network did (`handle_connected`, `handle_frame`, `handle_link_lost`)
//! and then takes a turn: `handle_time`, `poll_transmit`, `poll_deadline`. Answers for callers are
//! collected for the driver to deliver once it has let go of the lock.

mod call;
mod cell;
mod ending;
mod lease;
mod link;
mod recovery;
mod replies;
#[cfg(test)]
mod tests;
mod timers;
mod watches;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::BytesMut;
use tokio::sync::Notify;
use zk_proto::request::{Auth, Watches};
use zk_proto::{Request, Response, SessionId, WatchKind, frame, xid};

pub(crate) use self::call::{Call, Purpose, Responder};
pub(crate) use self::cell::SessionCell;
use self::lease::Rounds;
pub(crate) use self::lease::Term;
pub(crate) use self::link::Grant;
use self::recovery::Recovery;
use self::watches::WatchTable;
pub(crate) use self::watches::{Sink, WatchId};
use crate::clock::Moment;
use crate::state::Announcer;
use crate::{Counters, Error, ErrorKind, Result, SavedSession, State, States};

/// The builder's choices that the machine acts on.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) session_timeout: Duration,
    pub(crate) request_timeout: Option<Duration>,
    pub(crate) give_up_after: Option<Duration>,
    pub(crate) renew: bool,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_reply_bytes: usize,
    pub(crate) max_queued_bytes: usize,
    pub(crate) watch_backlog: usize,
    /// Grows with each `add_auth`.
    pub(crate) credentials: Vec<Auth>,
}

impl Default for Settings {
    fn default() -> Self {
        const MIB: usize = 1024 * 1024;
        Self {
            session_timeout: Duration::from_secs(10),
            request_timeout: None,
            give_up_after: None,
            renew: true,
            max_request_bytes: frame::MAX_REQUEST_LEN,
            max_reply_bytes: 256 * MIB,
            max_queued_bytes: 64 * MIB,
            watch_backlog: 65_536,
            credentials: Vec::new(),
        }
    }
}

/// How far the connection is. Calls are encoded only while it is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Offline,
    /// Credentials and watches are on their way.
    Restoring,
    /// So are the questions about lost writes.
    Recovering,
    Open,
    /// It ends once what was sent is answered.
    Draining,
}

/// What lives and dies with one session.
struct SessionState {
    cell: Arc<SessionCell>,
    identity: SavedSession,
    timeout: Duration,
    /// When a server was last heard; nothing before the first handshake.
    last_heard: Option<Moment>,
    /// Taken over from another client, and no connection has been open for calls yet.
    taking_over: bool,
    created_ephemerals: bool,
    rounds: Rounds,
    recovery: Recovery,
}

impl SessionState {
    fn new(identity: SavedSession, timeout: Duration) -> Self {
        Self {
            cell: Arc::new(SessionCell::new(identity.id, timeout)),
            taking_over: identity.id != SessionId::NONE,
            identity,
            timeout,
            last_heard: None,
            created_ephemerals: false,
            rounds: Rounds::default(),
            recovery: Recovery::default(),
        }
    }
}

pub(crate) struct Machine {
    settings: Settings,
    session: SessionState,
    phase: Phase,
    /// Calls for the next open connection, in order.
    waiting: VecDeque<Call>,
    /// Calls that are encoded for this connection and not answered, in order.
    sent: VecDeque<Call>,
    /// Frames that the driver has yet to take.
    out: BytesMut,
    untransmitted: usize,
    /// How many bytes were encoded for this connection, and how many of them it has accepted.
    encoded: u64,
    written: u64,
    last_xid: i32,
    /// When each unanswered ping was sent.
    pings: VecDeque<Moment>,
    last_sent: Moment,
    sent_this_turn: bool,
    /// No later than the first deadline of a call.
    next_sweep: Option<Moment>,
    answers: Vec<(Responder, Response)>,
    watches: WatchTable,
    closing: Option<ending::Closing>,
    /// What `close` returns. Present once the client has ended for good.
    exit: Option<Result<()>>,
    announcer: Announcer,
    counters: Counters,
    changed: Arc<Notify>,
    driver: Option<Waker>,
    driver_deadline: Option<Moment>,
    driver_has_work: bool,
}

impl Machine {
    pub(crate) fn new(
        settings: Settings,
        saved: Option<SavedSession>,
        changed: Arc<Notify>,
    ) -> Self {
        Self {
            session: SessionState::new(saved.unwrap_or_default(), settings.session_timeout),
            watches: WatchTable::new(settings.watch_backlog),
            settings,
            phase: Phase::Offline,
            waiting: VecDeque::new(),
            sent: VecDeque::new(),
            out: BytesMut::new(),
            untransmitted: 0,
            encoded: 0,
            written: 0,
            last_xid: 0,
            pings: VecDeque::new(),
            last_sent: Moment::ZERO,
            sent_this_turn: false,
            next_sweep: None,
            answers: Vec::new(),
            closing: None,
            exit: None,
            announcer: Announcer::new(),
            counters: Counters::default(),
            changed,
            driver: None,
            driver_deadline: None,
            driver_has_work: false,
        }
    }

    /// Gives a handle's call its place in the order, or answers it at once.
    #[inline]
    pub(crate) fn submit(&mut self, pin: Option<&SessionCell>, mut call: Call) {
        if !call.is_callers() {
            return match self.end_reason(pin) {
                Some(_) => call.succeed(Response::Delete),
                None => self.enqueue(call),
            };
        }
        match self.refusal(pin) {
            Some(error) => self.abandon(call, error),
            None if self.is_full() => self.abandon(call, ErrorKind::QueueFull.into()),
            None => self.enqueue(call),
        }
    }

    pub(crate) fn add_watcher(&mut self, path: &str, sink: Sink) -> WatchId {
        self.watches.add(path, sink)
    }

    pub(crate) fn unwatch(&mut self, path: &str, id: WatchId) {
        self.watches.remove(path, id);
        self.remove_unwanted_watches();
    }

    /// The lease has a first taker, for whom the driver may have to wake earlier than it meant to.
    pub(crate) fn review_lease(&mut self) {
        self.driver_has_work |= self
            .lease_deadline()
            .is_some_and(|needed| self.driver_deadline.is_none_or(|planned| needed < planned));
    }

    /// The lease's term once there is one, or why there will be none.
    pub(crate) fn lease_term(&self, pin: &SessionCell, now: Moment) -> Option<Result<Arc<Term>>> {
        self.refusal(Some(pin)).map(Err).or_else(|| self.session.rounds.term(now).map(Ok))
    }

    /// The session once requests flow, or why they never will.
    pub(crate) fn connected(&self, pin: Option<&SessionCell>) -> Option<Result<Arc<SessionCell>>> {
        let session = || self.state().is_connected().then(|| Ok(self.session_cell()));
        self.refusal(pin).map(Err).or_else(session)
    }

    /// `Ok` once a call would be queued, or why none ever will.
    pub(crate) fn room(&self, pin: Option<&SessionCell>) -> Option<Result<()>> {
        self.refusal(pin).map(Err).or_else(|| (!self.is_full()).then_some(Ok(())))
    }

    pub(crate) fn save(&self, pin: &SessionCell) -> Option<SavedSession> {
        let alive = pin.end_reason().is_none() && pin.id() != SessionId::NONE;
        alive.then(|| self.session.identity.clone())
    }

    pub(crate) fn session_cell(&self) -> Arc<SessionCell> {
        self.session.cell.clone()
    }

    pub(crate) fn state(&self) -> State {
        self.announcer.state()
    }

    pub(crate) fn states(&mut self) -> States {
        self.announcer.listen()
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            in_flight: self.waiting.len() + self.sent.len() + self.session.recovery.len(),
            reconnects: self.counters.reconnects.saturating_sub(1),
            watches: self.watches.len(),
            ..self.counters
        }
    }

    pub(crate) fn max_reply_bytes(&self) -> usize {
        self.settings.max_reply_bytes
    }

    /// Exchanges the driver's empty buffer for the frames to send.
    pub(crate) fn poll_transmit(&mut self, empty: &mut BytesMut) {
        if !self.out.is_empty() {
            mem::swap(&mut self.out, empty);
            self.untransmitted = 0;
        }
    }

    /// How many calls have come since the driver last took frames.
    pub(crate) fn untransmitted(&self) -> usize {
        self.untransmitted
    }

    /// Exchanges the driver's empty list for the answers to deliver.
    pub(crate) fn poll_answers(&mut self, empty: &mut Vec<(Responder, Response)>) {
        mem::swap(&mut self.answers, empty);
    }

    /// The driver has seen everything up to here, and wants to hear of the next change.
    pub(crate) fn park_driver(&mut self, waker: &Waker) {
        self.driver_has_work = false;
        if !self.driver.as_ref().is_some_and(|parked| parked.will_wake(waker)) {
            self.driver = Some(waker.clone());
        }
    }

    #[inline]
    pub(crate) fn take_driver_to_wake(&mut self) -> Option<Waker> {
        if self.driver_has_work { self.driver.take() } else { None }
    }

    #[inline]
    fn end_reason<'a>(&'a self, pin: Option<&'a SessionCell>) -> Option<&'a Error> {
        pin.unwrap_or(&self.session.cell).end_reason()
    }

    #[inline]
    fn refusal(&self, pin: Option<&SessionCell>) -> Option<Error> {
        let closing = || self.closing.as_ref().map(|_| ErrorKind::Closed.into());
        self.end_reason(pin).cloned().or_else(closing)
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.counters.queued_bytes >= self.settings.max_queued_bytes
    }

    /// Puts a call last in the order.
    #[inline]
    fn enqueue(&mut self, mut call: Call) {
        let open = self.phase == Phase::Open;
        let start = self.out.len();
        let length = self.encode(&mut call, open);
        let (size, limit) = (length - frame::HEADER_LEN, self.settings.max_request_bytes);
        if size > limit && call.is_callers() {
            self.out.truncate(start);
            return self.abandon(call, ErrorKind::RequestTooLarge { size, limit }.into());
        }
        if let Request::Auth(auth) = &call.request
            && !self.settings.credentials.contains(auth)
        {
            self.settings.credentials.push(auth.clone());
        }
        if call.weight == 0 {
            call.set_size(size);
            self.counters.queued_bytes += call.weight;
        }
        self.driver_has_work = true;
        if open {
            self.mark_sent(call, length);
        } else {
            // It was encoded only to learn its size.
            self.out.truncate(start);
            self.waiting.push_back(call);
        }
    }

    /// Sends a request that belongs to this connection, whatever its phase.
    fn transmit(&mut self, mut call: Call) {
        let length = self.encode(&mut call, true);
        self.mark_sent(call, length);
    }

    #[inline]
    fn encode(&mut self, call: &mut Call, to_send: bool) -> usize {
        call.xid = match call.request {
            Request::Auth(_) => xid::AUTH,
            Request::SetWatches(_) | Request::SetWatches2(_) => xid::SET_WATCHES,
            _ => {
                self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
                self.last_xid
            }
        };
        if to_send && let Purpose::Watch(id) = call.purpose {
            self.watches.route(&mut call.request, id);
        }
        let start = self.out.len();
        call.request.write_frame(call.xid, &mut self.out);
        self.out.len() - start
    }

    #[inline(always)]
    fn mark_sent(&mut self, mut call: Call, length: usize) {
        tracing::trace!(parent: call.span_id(), xid = call.xid, "sent");
        self.encoded += length as u64;
        call.end = self.encoded;
        self.counters.requests += 1;
        self.untransmitted += 1;
        // A server does not count an auth request as a sign of life.
        self.sent_this_turn |= call.xid != xid::AUTH;
        if call.purpose == Purpose::Close {
            self.phase = Phase::Draining;
        }
        self.sent.push_back(call);
    }

    /// A call has left the queues for good.
    #[inline]
    fn retire(&mut self, call: &mut Call) {
        let was_full = self.is_full();
        self.counters.queued_bytes -= mem::take(&mut call.weight);
        if was_full && !self.is_full() {
            self.changed.notify_waiters();
        }
    }

    /// Fails a call that had no effect and will have none.
    fn abandon(&mut self, mut call: Call, error: Error) {
        self.retire(&mut call);
        if let Purpose::Watch(id) = call.purpose {
            self.watches.cancel(call.path(), id);
        }
        call.fail(error, false);
    }

    fn remove_unwanted_watches(&mut self) {
        while let Some(path) = self.watches.pop_unwanted() {
            let request = Request::RemoveWatches(Watches { path, kind: WatchKind::Any });
            self.enqueue(Call::internal(request, Purpose::Unwatch));
        }
    }

    fn announce(&mut self, state: State) {
        self.announcer.announce(state, self.session.identity.id);
        self.changed.notify_waiters();
    }
}
