//! A network that delays, reorders, repeats and loses calls, in each direction by itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use rand::{RngExt, seq::IteratorRandom};
use selvage_proto::selvage::v1::{
    cross::{Answer, Letter},
    raft::{Request, Response, request::Call},
};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{Rng, machine::Life};
use crate::{Chain, cross::Courier, raft::Transport};

/// The longest that anything is under way.
pub(super) const DELAY_MAX: Duration = Duration::from_secs(2);

pub(super) struct Network(Mutex<State>);

struct State {
    rng: Rng,
    listeners: BTreeMap<String, (Arc<Life>, Chain)>,
    /// From whom to whom nothing passes.
    severed: BTreeSet<(String, String)>,
    /// Of a hundred messages, how many are lost, how many are late and how many come twice.
    mishaps: u32,
}

impl Network {
    pub(super) fn new(rng: Rng) -> Arc<Self> {
        let (listeners, severed) = Default::default();
        Arc::new(Self(Mutex::new(State { rng, listeners, severed, mishaps: 0 })))
    }

    /// The way out for the process at `address`.
    pub(super) fn link(self: &Arc<Self>, address: &str, life: &Arc<Life>) -> Arc<Link> {
        Arc::new(Link { network: Arc::clone(self), from: address.into(), life: Arc::clone(life) })
    }

    pub(super) fn listen(&self, address: &str, life: &Arc<Life>, chain: Chain) {
        self.0.lock().listeners.insert(address.into(), (Arc::clone(life), chain));
    }

    /// Any replica of a chain whose process runs. Clients reach them all, whatever is severed.
    pub(super) fn any(&self, name: &str, rng: &mut Rng) -> Option<Chain> {
        let state = self.0.lock();
        let running =
            state.listeners.values().filter(|(life, it)| !life.has_ended() && it.name() == name);
        running.choose(rng).map(|(_, chain)| chain.clone())
    }

    pub(super) fn sever(&self, from: &str, to: &str) {
        self.0.lock().severed.insert((from.into(), to.into()));
    }

    pub(super) fn set_mishaps(&self, percent: u32) {
        self.0.lock().mishaps = percent;
    }

    pub(super) fn heal(&self) {
        let mut state = self.0.lock();
        state.severed.clear();
        state.mishaps = 0;
    }

    /// Lets go of the replicas, which hold the network in turn.
    pub(super) fn close(&self) {
        self.0.lock().listeners.clear();
    }

    fn has_mishap(&self) -> bool {
        let State { rng, mishaps, .. } = &mut *self.0.lock();
        rng.random_ratio(*mishaps, 100)
    }

    /// Takes as long as a message does. `None` if it never arrives.
    async fn carry(&self, from: &str, to: &str) -> Option<()> {
        let longest = if self.has_mishap() { DELAY_MAX } else { Duration::from_millis(8) };
        let delay = self.0.lock().rng.random_range(Duration::ZERO..longest);
        sleep(delay).await;
        let severed = self.0.lock().severed.contains(&(from.into(), to.into()));
        (!severed && !self.has_mishap()).then_some(())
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
        patience: Duration,
        may_repeat: bool,
        ask: impl FnOnce(Chain) -> BoxFuture<'static, tonic::Result<T>> + Clone + Send + 'static,
    ) -> tonic::Result<T> {
        // On a task of its own, since what has been sent arrives even if its sender gives up.
        let send = |ask| {
            tokio::spawn(Arc::clone(&self.network).exchange(
                self.from.clone(),
                address.clone(),
                ask,
            ))
        };
        let answer = async move {
            if !self.life.has_ended() {
                if may_repeat && self.network.has_mishap() {
                    send(ask.clone());
                }
                if let Ok(Some(answer)) = send(ask).await {
                    return answer;
                }
            }
            pending().await
        };
        timeout(patience, answer).await.unwrap_or(Err(Status::deadline_exceeded("no answer")))
    }
}

impl Transport for Link {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Request,
        patience: Duration,
    ) -> BoxFuture<'a, tonic::Result<Response>> {
        // A second copy of a refused submission could leave the record that the refusal denies.
        let may_repeat = !matches!(request.call, Some(Call::Forward(_)));
        let ask = |chain: Chain| async move { chain.answer(request).await }.boxed();
        self.ask(address.into(), patience, may_repeat, ask).boxed()
    }
}

impl Courier for Link {
    fn knows(&self, _: &str) -> bool {
        true
    }

    fn send(&self, letter: Letter) -> BoxFuture<'_, tonic::Result<Answer>> {
        let State { rng, listeners, .. } = &mut *self.network.0.lock();
        let replicas =
            listeners.iter().filter(|(_, (_, chain))| chain.name() == letter.destination);
        let address = replicas.choose(rng).map(|(address, _)| address.clone()).unwrap_or_default();
        let ask = |chain: Chain| async move { chain.receive(letter).await }.boxed();
        self.ask(address, DELAY_MAX, true, ask).boxed()
    }
}
