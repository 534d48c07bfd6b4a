//! A simulated network that delays, reorders, repeats and loses calls, independently in each
//! direction.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, CommitReply},
    raft::{Request, Response, request::Call},
};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{life::Life, report::trace};
use crate::{
    Chain,
    transport::{CrossChainTransport, Transport},
};

/// The longest delay of a message.
pub(super) const DELAY_MAX: Duration = Duration::from_secs(2);

/// The call with which a replica answers a message.
type Handler<M, T> = fn(Chain, M) -> BoxFuture<'static, tonic::Result<T>>;

#[derive(Default)]
pub(super) struct Network(Mutex<State>);

#[derive(Default)]
struct State {
    listeners: BTreeMap<String, (Arc<Life>, Chain)>,
    /// The pairs of sender and receiver for which every message is lost.
    severed: BTreeSet<(String, String)>,
    /// The percentage of messages that are lost. The same percentage are late, and the same
    /// percentage are duplicated.
    fault_percent: u32,
}

impl Network {
    /// Returns the transport for the process at `address`.
    pub(super) fn link(self: &Arc<Self>, address: &str, life: &Arc<Life>) -> Arc<Link> {
        Arc::new(Link { network: Arc::clone(self), from: address.into(), life: Arc::clone(life) })
    }

    pub(super) fn listen(&self, address: &str, life: &Arc<Life>, chain: Chain) {
        self.0.lock().listeners.insert(address.into(), (Arc::clone(life), chain));
    }

    /// Picks a running replica of the chain `name`. Partitions do not affect clients.
    pub(super) fn any(&self, name: &str) -> Option<Chain> {
        let state = self.0.lock();
        let running =
            state.listeners.values().filter(|(life, it)| !life.has_ended() && it.name() == name);
        running.choose(&mut rand::rng()).map(|(_, chain)| chain.clone())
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

    fn draws_fault(&self) -> bool {
        rand::random_ratio(self.0.lock().fault_percent, 100)
    }

    /// Sleeps for one message's delay. Returns `None` if the message is lost.
    async fn carry(&self, from: &str, to: &str, message: &impl Debug) -> Option<()> {
        let longest = if self.draws_fault() { DELAY_MAX } else { Duration::from_millis(8) };
        let delay = rand::random_range(Duration::ZERO..longest);
        sleep(delay).await;
        let severed = self.0.lock().severed.contains(&(from.into(), to.into()));
        let is_lost = severed || self.draws_fault();
        let verb = if is_lost { "fails to reach" } else { "reaches" };
        trace("message", || format!("{from} {verb} {to}: {message:?}"));
        (!is_lost).then_some(())
    }

    async fn exchange<M: Debug, T: Debug>(
        self: Arc<Self>,
        from: String,
        to: String,
        message: M,
        handle: Handler<M, T>,
    ) -> Option<tonic::Result<T>> {
        self.carry(&from, &to, &message).await?;
        let listener = self.0.lock().listeners.get(&to).cloned();
        let answer = match listener.filter(|(life, _)| !life.has_ended()) {
            Some((life, chain)) => Some(handle(chain, message).await).filter(|_| !life.has_ended()),
            // A machine that is up refuses the connection, and one that is down is silent.
            None => rand::random::<bool>().then(|| Err(Status::unavailable("refused"))),
        };
        self.carry(&to, &from, &answer).await.and(answer)
    }
}

pub(super) struct Link {
    network: Arc<Network>,
    from: String,
    life: Arc<Life>,
}

impl Link {
    async fn ask<M: Clone + Debug + Send + Sync + 'static, T: Debug + Send + Sync + 'static>(
        &self,
        address: String,
        max_wait: Duration,
        may_repeat: bool,
        message: M,
        handle: Handler<M, T>,
    ) -> tonic::Result<T> {
        // The call runs in its own task, because a sent message arrives even if its sender gives
        // up.
        let send = |message| {
            tokio::spawn(Arc::clone(&self.network).exchange(
                self.from.clone(),
                address.clone(),
                message,
                handle,
            ))
        };
        let answer = async move {
            if !self.life.has_ended() {
                if may_repeat && self.network.draws_fault() {
                    send(message.clone());
                }
                if let Ok(Some(answer)) = send(message).await {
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
        let handle = |chain: Chain, request| async move { chain.answer(request).await }.boxed();
        self.ask(address.into(), max_wait, may_repeat, request, handle).boxed()
    }
}

impl CrossChainTransport for Link {
    fn is_peer(&self, _: &str) -> bool {
        true
    }

    fn send(&self, message: CommitMessage) -> BoxFuture<'_, tonic::Result<CommitReply>> {
        let listeners = &self.network.0.lock().listeners;
        let replicas =
            listeners.iter().filter(|(_, (_, chain))| chain.name() == message.destination);
        let address = replicas
            .choose(&mut rand::rng())
            .map(|(address, _)| address.clone())
            .unwrap_or_default();
        let handle = |chain: Chain, message| async move { chain.receive(message).await }.boxed();
        self.ask(address, DELAY_MAX, true, message, handle).boxed()
    }
}
