//! Claims on entities, which keep an entity still while an event of it is judged in advance.
//!
//! Each entity has a queue of claims in the order of their arrival. A claim is granted once it is
//! first in the queue of each of its entities, so claims can neither deadlock nor starve.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use tokio::sync::watch;

/// What a claim means for other events of its entities, while it is first in their queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Others {
    /// They are admitted. Such a claim only waits for its turn.
    Pass,
    /// They wait, as they do for a correction or a slow rule.
    Wait,
    /// They are refused, as they are for a cross-chain event.
    Refused,
}

#[derive(Default)]
pub(super) struct Claims {
    queues: watch::Sender<HashMap<String, VecDeque<(u64, Others)>>>,
    next_id: AtomicU64,
}

/// A claim, which is given up when it is dropped.
pub(super) struct Claim {
    claims: Arc<Claims>,
    id: u64,
    pub(super) entities: BTreeSet<String>,
}

impl Claims {
    /// Claims `entities`, and waits until the claim is granted. It is safe to cancel.
    pub(super) async fn claim(
        self: &Arc<Self>,
        entities: BTreeSet<String>,
        others: Others,
    ) -> Claim {
        let claim =
            Claim { claims: Arc::clone(self), id: self.next_id.fetch_add(1, SeqCst), entities };
        self.queues.send_if_modified(|queues| {
            for entity in &claim.entities {
                queues.entry(entity.clone()).or_default().push_back((claim.id, others));
            }
            // A new claim grants no other, so nobody is woken.
            false
        });
        let mut queues = self.queues.subscribe();
        let granted =
            queues.wait_for(|it| claim.entities.iter().all(|entity| it[entity][0].0 == claim.id));
        granted.await.map(drop).expect("the claims hold the sender");
        claim
    }

    /// Returns what the claims other than `own` mean for an envelope with these `entities`.
    pub(super) fn effect_on<'a>(
        &self,
        entities: impl Iterator<Item = &'a str>,
        own: Option<&Claim>,
    ) -> Others {
        let queues = self.queues.borrow();
        let firsts = entities.filter_map(|entity| queues.get(entity)?.front());
        let foreign = firsts.filter(|(id, _)| own.is_none_or(|own| own.id != *id));
        foreign.map(|(_, others)| *others).max().unwrap_or(Others::Pass)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.claims.queues.send_modify(|queues| {
            for entity in &self.entities {
                let queue = queues.get_mut(entity).expect("a claim is in the queue of each entity");
                queue.retain(|(id, _)| *id != self.id);
                if queue.is_empty() {
                    queues.remove(entity);
                }
            }
        });
    }
}
