//! A simulated network that delays, reorders, repeats and loses calls, independently in each
//! direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rand::{RngExt, rngs::Xoshiro256PlusPlus as Rng, seq::IteratorRandom};
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, CommitReply},
    raft::{Request, Response, request::Call},
};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::life::Life;
use crate::{
    Chain,
    transport::{CrossChainTransport, Transport},
};

/// The longest delay of a message.
pub(super) const DELAY_MAX: Duration = Duration::from_secs(2);

pub(super) struct Network(Mutex<State>);

struct State {
    rng: Rng,
    listeners: BTreeMap<String, (Arc<Life>, Chain)>,
    /// The pairs of sender and receiver for which every message is lost.
    severed: BTreeSet<(String, String)>,
    /// The percentage of messages that are lost. The same percentage are late, and the same
    /// percentage are duplicated.
    fault_percent: u32,
}

impl Network {
    pub(super) fn new(rng: Rng) -> Arc<Self> {
        let (listeners, severed) = Default::default();
        Arc::new(Self(Mutex::new(State { rng, listeners, severed, fault_percent: 0 })))
    }

    /// Returns the transport for the process at `address`.
    pub(super) fn link(self: &Arc<Self>, address: &str, life: &Arc<Life>) -> Arc<Link> {
        Arc::new(Link { network: Arc::clone(self), from: address.into(), life: Arc::clone(life) })
    }

    pub(super) fn listen(&self, address: &str, life: &Arc<Life>, chain: Chain) {
        self.0.lock().listeners.insert(address.into(), (Arc::clone(life), chain));
    }

    /// Picks a running replica of the chain `name`. Partitions do not affect clients.
    pub(super) fn any(&self, name: &str, rng: &mut Rng) -> Option<Chain> {
        let state = self.0.lock();
        let running =
            state.listeners.values().filter(|(life, it)| !life.has_ended() && it.name() == name);
        running.choose(rng).map(|(_, chain)| chain.clone())
    }

    pub(super) fn sever(&self, from: &str, to: &str) {
        self.0.lock().severed.insert((from.into(), to.into()));
    }

    pub(super) fn set_fault_percent(&self, percent: u32) {
        self.0.lock().fault_percent = percent;
    }

    pub(super) fn heal(&self) {
        let mut state = self.0.lock();
        state.severed.clear();
        state.fault_percent = 0;
    }

    /// Drops the replicas. They hold the network too, so this breaks a reference cycle.
    pub(super) fn close(&self) {
        self.0.lock().listeners.clear();
    }

    fn draws_fault(&self) -> bool {
        let State { rng, fault_percent, .. } = &mut *self.0.lock();
        rng.random_ratio(*fault_percent, 100)
    }

    /// Sleeps for one message's delay. Returns `None` if the message is lost.
    async fn carry(&self, from: &str, to: &str) -> Option<()> {
        let longest = if self.draws_fault() { DELAY_MAX } else { Duration::from_millis(8) };
        let delay = self.0.lock().rng.random_range(Duration::ZERO..longest);
        sleep(delay).await;
        let severed = self.0.lock().severed.contains(&(from.into(), to.into()));
        (!severed && !self.draws_fault()).then_some(())
    }

    async fn exchange<T>(
        self: Arc<Self>,
        from: String,
        to: String,
        ask: impl FnOnce(Chain) -> BoxFuture<'static, tonic::Result<T>>,
    ) -> Option<tonic::Result<T>> {
        self.carry(&from, &to).await?;
        let listener = self.0.lock().listeners.get(&to).cloned();
        let answer = match listener.filter(|(life, _)| !life.has_ended()) {
            Some((life, chain)) => Some(ask(chain).await).filter(|_| !life.has_ended()),
            // A machine that is up refuses the connection, and one that is down is silent.
            None => self.0.lock().rng.random::<bool>().then(|| Err(Status::unavailable("refused"))),
        };
        self.carry(&to, &from).await.and(answer)
    }
}

pub(super) struct Link {
    network: Arc<Network>,
    from: String,
    life: Arc<Life>,
}

impl Link {
    async fn ask<T: Send + 'static>(
        &self,
        address: String,
        max_wait: Duration,
        may_repeat: bool,
        ask: impl FnOnce(Chain) -> BoxFuture<'static, tonic::Result<T>> + Clone + Send + 'static,
    ) -> tonic::Result<T> {
        // The call runs in its own task, because a sent message arrives even if its sender gives
        // up.
        let send = |ask| {
            tokio::spawn(Arc::clone(&self.network).exchange(
                self.from.clone(),
                address.clone(),
                ask,
            ))
        };
        let answer = async move {
            if !self.life.has_ended() {
                if may_repeat && self.network.draws_fault() {
                    send(ask.clone());
                }
                if let Ok(Some(answer)) = send(ask).await {
                    return answer;
                }
            }
            pending().await
        };
        timeout(max_wait, answer).await.unwrap_or(Err(Status::deadline_exceeded("no answer")))
    }
}

impl Transport for Link {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Request,
        max_wait: Duration,
    ) -> BoxFuture<'a, tonic::Result<Response>> {
        // Forwarded requests are never duplicated, because a second copy of a refused submission
        // could be accepted after the refusal.
        let may_repeat = !matches!(request.call, Some(Call::Forward(_)));
        let ask = |chain: Chain| async move { chain.answer(request).await }.boxed();
        self.ask(address.into(), max_wait, may_repeat, ask).boxed()
    }
}

impl CrossChainTransport for Link {
    fn is_peer(&self, _: &str) -> bool {
        true
    }

    fn send(&self, message: CommitMessage) -> BoxFuture<'_, tonic::Result<CommitReply>> {
        let State { rng, listeners, .. } = &mut *self.network.0.lock();
        let replicas =
            listeners.iter().filter(|(_, (_, chain))| chain.name() == message.destination);
        let address = replicas.choose(rng).map(|(address, _)| address.clone()).unwrap_or_default();
        let ask = |chain: Chain| async move { chain.receive(message).await }.boxed();
        self.ask(address, DELAY_MAX, true, ask).boxed()
    }
}
