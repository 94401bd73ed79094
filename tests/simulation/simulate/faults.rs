//! Breaking things, and repairing them in the end.

use std::collections::BTreeSet;

use tokio::time::{sleep, timeout};
use zk_client::membership::parse_server_line;
use zk_client::{Reconfig, SessionId};
use zk_proto::membership::Membership;
use zk_proto::txn::TxnBody;
use zk_tests::TestResult;
use zk_testserver::{
    Error, ErrorCode, LinkFault, Op, OpCode, RequestFault, ServerId, StorageError,
};

use crate::world::World;

const MAX_VOTERS: usize = 5;
const MAX_MEMBERS: usize = 7;
/// More changes of the disk than the longest sync makes, from the promise to the new epoch.
const STEPS_OF_A_SYNC: u32 = 32;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault { $($(#[$doc])* $name,)+ }
        const ALL: &[Fault] = &[$(Fault::$name,)+];
    };
}

faults! {
    Kill,
    Restart,
    Pause,
    Wipe,
    PowerLoss,
    TornPowerLoss,
    /// A member restarts, and loses power at some step of its sync.
    PowerLossInSync,
    /// All members lose power at one instant.
    Blackout,
    /// One bare majority after another has power, so that each must hand all on to the next.
    ShiftingQuorum,
    DiskError,
    DiskFull,
    Handover,
    Reconfig,
    Partition,
    Cut,
    Isolate,
    /// The others replace a cut-off leader long before it notices, and clients move between the two.
    Coup,
    Delay,
    CloseLink,
    ResetLink,
    BlackholeLink,
    IsolateSession,
    ExpireSession,
    DropRequest,
    LoseReply,
    HoldRequest,
    FailRequest,
}

struct Saboteur<'a> {
    world: &'a World,
    /// They need a restart, or will once their power goes.
    down: BTreeSet<ServerId>,
    paused: BTreeSet<ServerId>,
    full: BTreeSet<ServerId>,
    traps: Vec<(Fault, RequestFault)>,
    /// Voters that some reconfig cannot do without. It may commit long after it was asked for.
    indispensable: BTreeSet<ServerId>,
}

pub async fn run(world: &World) -> TestResult {
    let dice = &world.dice;
    // A few kinds, each many times, reach further than all kinds once. A restart always works.
    let mut kinds = dice.some_of(ALL.iter().copied(), dice.roll(3..12));
    kinds.push(Fault::Restart);
    let wanted = dice.roll(5..10);
    let (down, paused, full, traps, indispensable) = Default::default();
    let mut saboteur = Saboteur { world, down, paused, full, traps, indispensable };

    while world.referee.lock().tally.fault_count() < wanted {
        world.stir();
        sleep(dice.up_to(world.setup.latency * 6)).await;
        let fault = dice.pick(&kinds);
        if saboteur.strike(fault).await? {
            saboteur.count(fault);
        }
        if dice.one_in(2) {
            world.stir();
        }
        sleep(world.any_time()).await;
        // Long enough for a cut-off leader to be replaced, and for its sessions to expire.
        if matches!(fault, Fault::Partition | Fault::Isolate | Fault::Cut) && dice.one_in(3) {
            sleep(world.setup.tick * world.setup.sync_limit).await;
        }
        if dice.one_in(2) {
            saboteur.repair(|| dice.one_in(2)).await?;
        }
    }
    saboteur.repair_all().await?;
    tracing::info!("the faults have stopped");
    world.calm.cancel();
    world.stir();
    Ok(())
}

impl Saboteur<'_> {
    fn count(&self, fault: Fault) {
        *self.world.referee.lock().tally.faults.entry(fault).or_default() += 1;
    }

    /// Says whether the fault has taken effect. One that does so later is counted then.
    async fn strike(&mut self, fault: Fault) -> TestResult<bool> {
        let World { dice, ensemble, setup, .. } = self.world;
        let members = ensemble.members();
        let leader = self.world.referee.lock().history.last_leader();
        let member = leader.filter(|_| dice.one_in(3)).unwrap_or_else(|| dice.pick(&members));
        let mut others = dice.some_of(members.iter().copied(), members.len());
        others.retain(|&other| other != member);
        let session = self.world.clients[dice.roll(0..self.world.clients.len())].session().id();
        tracing::warn!("fault {fault:?} (member {member}, session {session})");

        match (fault, others.first().copied()) {
            (Fault::Kill | Fault::PowerLoss | Fault::TornPowerLoss, _) => {
                return self.stop(member, fault).await;
            }
            (Fault::Restart, _) => self.restart(member).await?,
            (Fault::Pause, _) => {
                return Ok(ensemble.pause(member).await.is_ok() && self.paused.insert(member));
            }
            (Fault::Wipe, _) => return self.wipe(member).await,
            (Fault::PowerLossInSync, _) => self.restart_to_lose_power(member).await?,
            (Fault::Blackout, _) => {
                for &member in &members {
                    self.stop(member, dice.pick(&[Fault::PowerLoss, Fault::TornPowerLoss])).await?;
                }
                for member in dice.some_of(members.clone(), members.len() - dice.roll(0..2)) {
                    self.restart(member).await?;
                }
            }
            (Fault::ShiftingQuorum, Some(_)) => self.shift_quorum().await?,
            (Fault::DiskError, _) => ensemble.disk_error(member).await?,
            (Fault::DiskFull, _) => {
                ensemble.set_disk_full(member, true).await?;
                return Ok(self.full.insert(member));
            }
            (Fault::Handover, Some(other)) => {
                let handover = timeout(setup.tick, ensemble.hand_leadership_to(other));
                return Ok(Some(other) != leader && matches!(handover.await, Ok(Ok(()))));
            }
            (Fault::Reconfig, Some(_)) => return self.reconfig().await.map(|()| false),
            (Fault::Partition, Some(_)) => {
                let (with, against) = others.split_at(dice.roll(0..others.len()));
                tracing::warn!("members {against:?} are on the other side");
                ensemble.partition(&[with, &[member]].concat(), against).await?;
            }
            (Fault::Cut | Fault::Delay, Some(other)) => {
                let (from, to) = dice.pick(&[(member, other), (other, member)]);
                tracing::warn!("from member {from} to member {to}");
                match fault {
                    Fault::Cut => ensemble.cut(from, to).await?,
                    _ => ensemble.delay(from, to, self.world.any_time()).await?,
                }
            }
            (Fault::Isolate, Some(_)) => ensemble.isolate(member).await?,
            (Fault::Coup, Some(_)) => self.depose(leader.unwrap_or(member)).await?,
            (Fault::CloseLink, _) => return Ok(ensemble.close_link(session).await.is_ok()),
            (Fault::ResetLink, _) => return Ok(ensemble.reset_link(session).await.is_ok()),
            (Fault::BlackholeLink, _) => return Ok(ensemble.blackhole_link(session).await.is_ok()),
            (Fault::IsolateSession, _) if session != SessionId::NONE => {
                return Ok(ensemble.isolate_session(session).await.is_ok());
            }
            (Fault::ExpireSession, _) => {
                self.world.referee.lock().holders.excuse(session);
                let expiry = timeout(setup.tick, ensemble.expire_session(session));
                return Ok(matches!(expiry.await, Ok(Ok(()))));
            }
            (
                Fault::DropRequest | Fault::LoseReply | Fault::HoldRequest | Fault::FailRequest,
                _,
            ) => {
                self.set_trap(fault, session);
                return Ok(false);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn stop(&mut self, member: ServerId, how: Fault) -> TestResult<bool> {
        let ensemble = &self.world.ensemble;
        tracing::warn!("member {member} stops by {how:?}");
        match how {
            Fault::PowerLoss => ensemble.power_loss(member).await?,
            Fault::TornPowerLoss => ensemble.tear_and_power_loss(member).await?,
            _ => ensemble.kill(member).await?,
        }
        Ok(self.down.insert(member))
    }

    /// A disk that is full or fails may keep a member down. Damage to its files may not.
    async fn restart(&mut self, member: ServerId) -> TestResult {
        tracing::warn!("member {member} restarts");
        match self.world.ensemble.restart(member).await {
            Ok(()) => self.down.remove(&member),
            Err(Error::Storage(StorageError::Io { .. })) => self.down.insert(member),
            Err(error) => return Err(format!("member {member} cannot restart: {error}").into()),
        };
        Ok(())
    }

    async fn restart_to_lose_power(&mut self, member: ServerId) -> TestResult {
        self.restart(member).await?;
        let steps = self.world.dice.roll(0..STEPS_OF_A_SYNC);
        tracing::warn!("member {member} will lose power after {steps} changes of its disk");
        self.down.insert(member);
        Ok(self.world.ensemble.power_loss_after(member, steps).await?)
    }

    async fn shift_quorum(&mut self) -> TestResult {
        let World { dice, setup, .. } = self.world;
        let voters = self.voters()?;
        for _ in 0..dice.roll(2..5) {
            let majority = dice.some_of(voters.iter().copied(), voters.len() / 2 + 1);
            for &voter in &voters {
                match (majority.contains(&voter), self.down.contains(&voter)) {
                    (false, _) => drop(self.stop(voter, Fault::PowerLoss).await?),
                    (true, true) if dice.one_in(2) => self.restart_to_lose_power(voter).await?,
                    (true, true) => self.restart(voter).await?,
                    (true, false) => {}
                }
            }
            sleep(dice.up_to(dice.pick(&[setup.latency * 20, setup.tick]))).await;
            self.world.stir();
            sleep(dice.up_to(setup.latency * 8)).await;
        }
        Ok(())
    }

    async fn depose(&mut self, leader: ServerId) -> TestResult {
        let World { dice, ensemble, setup, clients, .. } = self.world;
        tracing::warn!("member {leader} is cut off");
        ensemble.isolate(leader).await?;
        for member in ensemble.members().into_iter().filter(|&member| member != leader) {
            self.restart(member).await?;
        }
        for _ in 0..dice.roll(1..6) {
            sleep(dice.up_to(setup.tick / 2)).await;
            self.world.stir();
            sleep(dice.up_to(setup.latency * 12)).await;
            for zk in dice.some_of(clients, 2) {
                let _ = ensemble.reset_link(zk.session().id()).await;
            }
        }
        Ok(())
    }

    /// A wiped member forgets what it has acknowledged and promised, so no guarantee holds while
    /// anything rests on that. It comes back only once all the others hold all of it.
    async fn wipe(&mut self, member: ServerId) -> TestResult<bool> {
        let World { ensemble, setup, .. } = self.world;
        self.repair_all().await?;
        ensemble.converged().await?;
        let voters = self.voters()?;
        // Without its disk, a member goes by the list that it first had.
        let began_as_only_voter = setup.voters == 1 && member == 1;
        let is_needed = voters.len() < 3 && voters.contains(&member);
        if began_as_only_voter || is_needed || self.indispensable.contains(&member) {
            return Ok(false);
        }
        tracing::warn!("member {member} is wiped");
        ensemble.wipe(member).await?;
        ensemble.converged().await?;
        self.restart(member).await?;
        if !self.down.contains(&member) {
            ensemble.converged().await?;
        }
        Ok(true)
    }

    /// By the last reconfig that has committed.
    fn voters(&self) -> TestResult<Vec<ServerId>> {
        let model = self.world.model();
        for position in (1..=model.end()).rev() {
            if let TxnBody::Reconfig(change) = &model.txn(position).body {
                let text = std::str::from_utf8(change.data.as_deref().unwrap_or_default())?;
                return Ok(text.parse::<Membership>()?.voters().collect());
            }
        }
        Ok((1..=self.world.setup.voters as ServerId).collect())
    }

    /// Gives each member any role, or none. The next fault may strike before that has committed.
    async fn reconfig(&mut self) -> TestResult {
        let World { dice, ensemble, setup, clients, .. } = self.world;
        if ensemble.members().len() < MAX_MEMBERS && dice.one_in(3) {
            let _ = timeout(setup.tick, ensemble.add_member()).await;
            sleep(setup.latency * 12).await;
        }
        let listed = dice.some_of(ensemble.members(), dice.roll(2..MAX_MEMBERS + 1));
        let voters = dice.roll(1..MAX_VOTERS + 1);
        let mut servers = Vec::new();
        for (rank, &member) in listed.iter().enumerate() {
            servers.push(parse_server_line(&ensemble.server_line(member, rank < voters)?)?);
        }
        if voters.min(listed.len()) < 3 {
            self.indispensable.extend(listed.iter().take(voters));
        }
        tracing::warn!("asking for members {listed:?}, of which the first {voters} vote");
        drop(clients[0].reconfig(Reconfig::Replace(servers), None));
        Ok(())
    }

    fn set_trap(&mut self, fault: Fault, session: SessionId) {
        let World { dice, ensemble, .. } = self.world;
        let reads = [Op::GetData, Op::GetChildren, Op::Exists, Op::Sync];
        let restore = Op::Code(OpCode::SetWatches2);
        let op = dice.pick(&[
            Op::Write,
            Op::Create,
            Op::Create,
            Op::Delete,
            Op::Multi,
            dice.pick(&reads),
            restore,
        ]);
        let link = dice.pick(&[LinkFault::Close, LinkFault::Reset, LinkFault::Blackhole]);
        let mut requests = ensemble.on_request(op, dice.pick(&["*", "*", "/recipes*"])).link(link);
        if dice.one_in(2) {
            requests = requests.session(session);
        }
        // Failed for ever, a request that is repeated at once would only fill the trace.
        if fault != Fault::FailRequest && dice.one_in(8) {
            requests = requests.always();
        }
        let codes = [ErrorCode::Throttled, ErrorCode::OperationTimeout, ErrorCode::SessionMoved];
        let trap = match fault {
            Fault::DropRequest => requests.drop_request(),
            Fault::LoseReply => requests.lose_reply(),
            Fault::HoldRequest => requests.hold(),
            _ => requests.fail_with(dice.pick(&codes)),
        };
        tracing::warn!("{trap:?}");
        self.traps.push((fault, trap));
        self.world.stir();
    }

    async fn repair(&mut self, chosen: impl Fn() -> bool) -> TestResult {
        let ensemble = &self.world.ensemble;
        if chosen() {
            tracing::warn!("the network heals");
            ensemble.heal().await?;
        }
        for (fault, trap) in self.traps.extract_if(.., |_| chosen()).collect::<Vec<_>>() {
            tracing::warn!("removing {trap:?}");
            if trap.has_fired() {
                self.count(fault);
            }
        }
        for member in self.paused.extract_if(.., |_| chosen()).collect::<Vec<_>>() {
            tracing::warn!("member {member} resumes");
            ensemble.resume(member).await?;
        }
        for member in self.full.extract_if(.., |_| chosen()).collect::<Vec<_>>() {
            tracing::warn!("the disk of member {member} has room");
            ensemble.set_disk_full(member, false).await?;
        }
        for member in self.down.clone().into_iter().filter(|_| chosen()) {
            self.restart(member).await?;
        }
        Ok(())
    }

    /// The second round is for a member whose start used up a disk error.
    async fn repair_all(&mut self) -> TestResult {
        self.repair(|| true).await?;
        if !self.down.is_empty() {
            self.repair(|| true).await?;
        }
        ensure!(self.down.is_empty(), "members {:?} cannot read a sound disk", self.down);
        Ok(())
    }
}
