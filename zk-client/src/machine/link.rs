//! A connection's beginning and end.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use zk_proto::{ConnectRequest, ConnectResponse, Request, Secret, SessionId};

use super::call::ephemeral_mode;
use super::{Call, Machine, Phase, Purpose};
use crate::clock::Moment;
use crate::{Error, ErrorKind, State};

/// A server's answer to the handshake.
pub(crate) struct Grant {
    pub(crate) response: ConnectResponse,
    /// When the handshake was sent.
    pub(crate) asked: Moment,
}

impl Machine {
    /// The handshake that resumes the session, or opens one if none can be resumed.
    pub(crate) fn handshake(&self) -> ConnectRequest {
        let resumable = Some(&self.session.identity)
            .filter(|identity| identity.id != SessionId::NONE && !self.session.cell.is_read_only());
        let identity = resumable.cloned().unwrap_or_default();
        let timeout_ms = self.settings.session_timeout.as_millis().try_into().unwrap_or(i32::MAX);
        ConnectRequest {
            protocol_version: 0,
            last_zxid_seen: identity.last_zxid,
            timeout_ms,
            session: identity.id,
            password: resumable.map_or_else(|| Secret::new(vec![0; 16]), |_| identity.password),
            read_only: Some(false),
        }
    }

    pub(crate) fn has_link(&self) -> bool {
        self.phase != Phase::Offline
    }

    pub(crate) fn handle_connected(&mut self, grant: Grant, now: Moment) {
        let Grant { response, asked } = grant;
        if self.exit.is_some() {
            return;
        }
        let Some(timeout) = u64::try_from(response.timeout_ms).ok().filter(|&ms| ms > 0) else {
            return self.handle_expired("the ensemble no longer knows it");
        };
        let session = &mut self.session;
        let created = session.identity.id == SessionId::NONE;
        if !created && session.identity.id != response.session {
            return self.handle_expired("the server answered with another session");
        }
        self.counters.sessions += u64::from(session.last_heard.is_none());
        self.counters.reconnects += 1;
        session.timeout = Duration::from_millis(timeout);
        session.identity.id = response.session;
        session.identity.password = response.password;
        session.cell.set(response.session, session.timeout);
        session.cell.set_read_only(response.read_only == Some(true));
        session.last_heard = Some(now);
        if !created {
            session.rounds.handle_resumed(asked, session.timeout, now);
        } else if !session.cell.is_read_only() {
            session.rounds.handle_created(asked, session.timeout, now);
        }

        self.phase = Phase::Restoring;
        self.last_sent = asked;
        let credentials = self.settings.credentials.iter().cloned().map(Request::Auth);
        let watches =
            self.watches.restore(self.session.identity.last_zxid, self.settings.max_request_bytes);
        for request in credentials.chain(watches).collect::<Vec<_>>() {
            self.transmit(Call::internal(request, Purpose::Restore));
        }
        self.advance();
    }

    /// The connection has accepted this many bytes in all.
    pub(crate) fn handle_written(&mut self, total: u64) {
        self.written = total;
    }

    /// Moves to another server, once this one has answered what it was sent.
    pub(crate) fn leave_server(&mut self) {
        if self.has_link() {
            self.phase = Phase::Draining;
            self.driver_has_work = true;
        }
    }

    /// Goes on to the next phase, if this one has all its answers.
    #[inline]
    pub(super) fn advance(&mut self) {
        while self.sent.is_empty() {
            match self.phase {
                Phase::Offline | Phase::Open => return,
                Phase::Restoring => {
                    self.watches.resume_streams();
                    self.phase = Phase::Recovering;
                    self.ask_about_lost_writes();
                }
                Phase::Recovering => self.open(),
                Phase::Draining => self.handle_link_lost("the server is no longer listed"),
            }
        }
    }

    fn open(&mut self) {
        self.phase = Phase::Open;
        self.session.taking_over = false;
        let waiting = mem::take(&mut self.waiting);
        self.settle_lost_writes();
        waiting.into_iter().for_each(|call| self.enqueue(call));
        self.announce(if self.session.cell.is_read_only() {
            State::ReadOnly
        } else {
            State::Connected
        });
    }

    /// Decides the fate of every call: see the table of outcomes in the crate's documentation.
    pub(crate) fn handle_link_lost(&mut self, why: &str) {
        if !self.has_link() {
            return;
        }
        tracing::info!(session = %self.session.identity.id, why, "connection lost");
        if self.session.cell.is_read_only() {
            return self.handle_expired("a read-only session ends with its connection");
        }
        let written = self.written;
        let sent = self.reset_link();
        let write_lost = sent.iter().any(|call| call.end <= written && call.is_callers_write());
        let lost = || Error::from(ErrorKind::ConnectionLoss).because(why);

        let waiting = mem::take(&mut self.waiting).into_iter().map(|call| (false, call));
        let sent = sent.into_iter().map(|call| (call.end <= written, call));
        for (in_flight, mut call) in sent.chain(waiting) {
            match call.purpose {
                Purpose::Restore | Purpose::Recover | Purpose::Round => {}
                Purpose::Release if in_flight => self.note_lost_write(call),
                Purpose::Answer if in_flight && call.is_callers_write() => {
                    if ephemeral_mode(&call.request).is_none() {
                        call.fail(lost(), true);
                    }
                    self.note_lost_write(call);
                }
                Purpose::Answer | Purpose::Watch(_) if write_lost => self.abandon(call, lost()),
                _ => self.waiting.push_back(call),
            }
        }
        // Calls that have timed out were answered, and are not sent again.
        self.drop_overdue_waiting(|call| call.responder.is_none());
        if self.state().is_connected() {
            self.announce(State::Disconnected);
        }
    }

    /// The server's replies cannot be matched to requests. Asking again would only get the same.
    pub(crate) fn handle_violation(&mut self, what: &str) {
        tracing::warn!(what, "the server broke the protocol");
        for call in self.sent.iter_mut().filter(|call| call.is_callers()) {
            call.fail(Error::from(ErrorKind::Protocol).because(what), true);
        }
        self.handle_link_lost(what);
    }

    /// Forgets the connection, and returns the calls that it had not answered.
    pub(super) fn reset_link(&mut self) -> VecDeque<Call> {
        self.phase = Phase::Offline;
        (self.out, self.untransmitted) = Default::default();
        (self.encoded, self.written) = (0, 0);
        self.pings.clear();
        self.session.rounds.forget_marks();
        self.watches.suspend_streams();
        mem::take(&mut self.sent)
    }
}
