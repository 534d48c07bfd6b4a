//! Simulated clients that write, retry, compete for ids and read, each time at a random replica.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use rand::{RngExt, rngs::Xoshiro256PlusPlus as Rng};
use selvage_core::id_of;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    crossings::{CHAIN, Crossings, PARTNER},
    erasures::Erasures,
    history::History,
    network::Network,
};
use crate::{
    Chain,
    tests::rig::{event, wrap, wrap_group},
};

pub(super) struct Client {
    pub(super) rng: Rng,
    pub(super) network: Arc<Network>,
    pub(super) history: Arc<History>,
    pub(super) crossings: Arc<Crossings>,
    pub(super) erasures: Arc<Erasures>,
}

impl Client {
    /// Starts calls at random intervals until `stop`, without waiting for earlier calls to be
    /// answered.
    pub(super) async fn run(mut self, stop: CancellationToken) {
        let mut calls = tokio::task::JoinSet::new();
        while !stop.is_cancelled() {
            // The pause is often zero, so that several calls end up in one batch.
            let pause = self.rng.random_range(-150..400_i64).max(0);
            sleep(Duration::from_millis(pause as u64)).await;
            let Some(chain) = self.network.any(CHAIN, &mut self.rng) else { continue };
            let partner = self.network.any(PARTNER, &mut self.rng);
            let history = Arc::clone(&self.history);
            match (self.rng.random_range(0..10), self.history.any_id(&mut self.rng)) {
                (0 | 1, Some(id)) => calls.spawn(async move { history.find(&chain, &id).await }),
                (2, _) => calls.spawn(async move { history.read_newest_block(&chain).await }),
                (3..=5, _) if let Some(partner) = partner => {
                    let source = if self.rng.random() { chain } else { partner };
                    let id = format!("crossing-{:016x}", self.rng.random::<u64>());
                    let kinds =
                        [(); 2].map(|()| if self.rng.random_ratio(1, 8) { "bad" } else { "good" });
                    let crossings = Arc::clone(&self.crossings);
                    calls.spawn(async move { crossings.cross(&source, &id, kinds).await })
                }
                (8 | 9, _) => {
                    let (id, erasures) = (
                        format!("personal-{:016x}", self.rng.random::<u64>()),
                        Arc::clone(&self.erasures),
                    );
                    let eraser = self
                        .network
                        .any(CHAIN, &mut self.rng)
                        .filter(|_| self.rng.random_ratio(1, 3));
                    calls.spawn(async move { erasures.run(&chain, &id, eraser).await })
                }
                (6, _) => {
                    let groups = vec![self.group(), self.group()];
                    calls.spawn(async move { _ = history.submit(&chain, groups).await })
                }
                _ => calls.spawn(write(chain, history, self.events())),
            };
        }
        calls.join_all().await;
    }

    /// Returns the id and the envelope of an atomic group. It is either the retry of an earlier
    /// group, or has events like those of any other request.
    fn group(&mut self) -> (String, Bytes) {
        let earlier = self.history.any_group(&mut self.rng).filter(|_| self.rng.random_ratio(1, 4));
        let envelope = earlier.unwrap_or_else(|| {
            let mut events = BTreeMap::new();
            while events.len() < 2 {
                events.extend(self.events());
            }
            wrap_group(events.iter().map(|(id, content)| event(id, "", content)))
        });
        (id_of(&envelope).into(), envelope)
    }

    /// Returns the ids and contents for one request. Most are new events, and some are retries or
    /// conflicting uses of an id.
    fn events(&mut self) -> Vec<(String, String)> {
        let event = |_| {
            let used = self.history.any_id(&mut self.rng).filter(|_| self.rng.random_ratio(1, 4));
            let kind = if self.rng.random_ratio(1, 8) { "bad" } else { "good" };
            let id = used.unwrap_or_else(|| format!("{kind}-{:016x}", self.rng.random::<u64>()));
            // The long events span several sectors, so that a write can be torn.
            let length = if self.rng.random_ratio(1, 5) { 900 } else { 0 };
            (id, format!("{{{:length$}}}", ""))
        };
        let mut events: Vec<_> = (0..4).map(event).collect();
        events.truncate(self.rng.random_range(1..=4));
        events
    }
}

async fn write(chain: Chain, history: Arc<History>, events: Vec<(String, String)>) {
    let envelope = |(id, content): &(String, String)| wrap(&event(id, "parcel", content));
    let envelopes = events.iter().map(|event| (event.0.clone(), envelope(event))).collect();
    history.submit(&chain, envelopes).await;
}
