//! Simulated clients that write, retry, compete for ids and read, each time at a random replica.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use rand::{random, random_range, random_ratio, seq::IndexedRandom};
use selvage_core::Head;
use selvage_model::entities::{ENTITIES, Rules};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    crossings::{CHAIN, Crossings, PARTNER},
    entities::{Entities, is_modelled},
    erasures::Erasures,
    history::History,
    network::Network,
    reads::Reads,
};
use crate::{
    Chain,
    tests::{entity_rig::envelope, rig::IDENTITY},
};

/// The clients, and all that they have seen.
pub(super) struct Clients {
    network: Arc<Network>,
    pub(super) history: History,
    pub(super) reads: Reads,
    pub(super) crossings: Crossings,
    pub(super) erasures: Erasures,
    /// Set if the chain has the model's rules.
    pub(super) entities: Option<Entities>,
}

impl Clients {
    pub(super) fn new(network: &Arc<Network>, rules: Option<Rules>) -> Arc<Self> {
        let (history, reads, crossings, erasures) = Default::default();
        let (network, entities) = (Arc::clone(network), rules.map(Entities::new));
        Arc::new(Self { network, history, reads, crossings, erasures, entities })
    }

    /// Starts calls at random intervals until `stop`, without waiting for earlier calls to be
    /// answered.
    pub(super) async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut calls = JoinSet::new();
        calls.spawn(Arc::clone(&self).follow_feed(stop.clone()));
        while !stop.is_cancelled() {
            // The pause is often zero, so that several calls end up in one batch.
            sleep(Duration::from_millis(random_range(-150..350_i64).max(0) as u64)).await;
            if let Some(chain) = self.network.any(CHAIN) {
                calls.spawn(Arc::clone(&self).call(chain));
            }
        }
        calls.join_all().await;
    }

    async fn call(self: Arc<Self>, chain: Chain) {
        let other = |name| self.network.any(name);
        match (random_range(0..20), &self.entities) {
            (0..2, _) if let Some(id) = self.history.any_id() => {
                self.history.find(&chain, &id).await
            }
            (2, _) => self.reads.read_newest_block(&chain).await,
            (3, _) => {
                let entities = [&ENTITIES[..2], &["parcel", "parcel", "truck"]].concat();
                let entity = *entities.choose(&mut rand::rng()).unwrap();
                self.reads.search(&chain, entity).await;
            }
            (4..7, _) if let Some(partner) = other(PARTNER) => {
                let source = if random() { chain } else { partner };
                let kinds = [(); 2].map(|()| kind());
                self.crossings.cross(&source, &new_id("crossing"), kinds).await;
            }
            (7..9, _) => {
                let eraser = other(CHAIN).filter(|_| random());
                self.erasures.run(&chain, &new_id("personal"), eraser).await;
            }
            (9, _) => self.erasures.search(&chain).await,
            (10..12, Some(entities)) => entities.dry_run(&chain).await,
            _ => {
                let envelopes = (0..random_range(1..=4)).map(|_| self.envelope()).collect();
                let is_acknowledged = self.history.submit(&chain, envelopes).await;
                // A read straight after a write is the most likely to be stale.
                if is_acknowledged
                    && random_ratio(1, 3)
                    && let Some((chain, id)) = other(CHAIN).zip(self.history.any_id())
                {
                    self.history.find(&chain, &id).await;
                }
            }
        }
    }

    /// Follows the chain as a feed's client does, and resumes at another replica after each step.
    async fn follow_feed(self: Arc<Self>, stop: CancellationToken) {
        let mut cursor = Head::of(IDENTITY.genesis());
        while !stop.is_cancelled() {
            sleep(Duration::from_millis(random_range(0..800))).await;
            let Some(chain) = self.network.any(CHAIN) else { continue };
            let blocks = self.reads.resume_feed(&chain, &cursor).await.unwrap_or_default();
            self.entities.iter().for_each(|entities| entities.follow(&blocks));
            cursor = blocks.last().map_or(cursor, Head::of);
        }
    }

    /// Returns a retry, an entry of the model's workload, an atomic group or a single event.
    fn envelope(&self) -> Bytes {
        match (random_range(0..10), &self.entities) {
            (0..2, _) if let Some(earlier) = self.history.any_envelope() => earlier,
            (2..7, Some(entities)) => entities.next_envelope(),
            (6 | 7, _) => {
                let ids = BTreeSet::from_iter((0..random_range(2..5)).map(|_| self.id()));
                envelope(&Vec::from_iter(ids.iter().map(|id| request(id, id))))
            }
            _ => envelope(&[request(&self.id(), "parcel")]),
        }
    }

    /// Returns an id for an event. Most are new, and some have been used.
    fn id(&self) -> String {
        let used = self.history.any_id().filter(|id| !is_modelled(id) && random_ratio(1, 3));
        used.unwrap_or_else(|| new_id(kind()))
    }
}

/// Returns an event on which only the rule about bad ids has an opinion.
pub(super) fn request(id: &str, entity: &str) -> Value {
    // The long events span several sectors, so that a write can be torn.
    let details = json!({"note": "x".repeat(if random_ratio(1, 5) { 900 } else { 0 })});
    json!({"event_id": id, "entity_id": entity, "event_type": "noted", "details": details})
}

fn kind() -> &'static str {
    if random_ratio(1, 8) { "bad" } else { "good" }
}

pub(super) fn new_id(prefix: &str) -> String {
    format!("{prefix}-{:012x}", random::<u64>() >> 16)
}
