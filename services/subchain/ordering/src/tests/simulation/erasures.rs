//! Sending and erasing values, and checking that exactly the erased ones are gone everywhere.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use selvage_testkit::MemoryBucket;
use tokio::time::sleep;

use super::history::Violation;
use crate::{
    Admission, Chain,
    tests::{
        erasure::{archived, driver, personal, secret, try_to_erase},
        rig::Node,
    },
};

/// What a client knows about an event's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Known {
    /// The event or its erasure got no clear answer.
    Nothing,
    Kept,
    Erased,
}

#[derive(Default)]
pub(super) struct Erasures {
    known: Mutex<BTreeMap<String, Known>>,
    /// The events whose value was shown after its erasure was in a block.
    leaked: Mutex<Vec<String>>,
}

impl Erasures {
    /// Sends the event `id` with an erasable value. With `eraser`, it then erases that value there,
    /// retries the event, and reads it.
    pub(super) async fn run(&self, chain: &Chain, id: &str, eraser: Option<Chain>) {
        let note = |known| _ = self.known.lock().insert(id.into(), known);
        note(Known::Nothing);
        if !matches!(
            chain.submit(personal(id, id)).await,
            Admission::Accepted | Admission::Duplicate
        ) {
            return;
        }
        let Some(eraser) = eraser else { return note(Known::Kept) };
        if try_to_erase(&eraser, id, Duration::from_secs(2)).await.is_some() {
            note(Known::Erased);
            chain.submit(personal(id, id)).await;
            let shown = driver(chain, id).await.filter(|value| value.is_string());
            self.leaked.lock().extend(shown.map(|_| id.to_owned()));
        }
    }

    /// Waits until every member has confirmed every erasure, and checks each one's answers and files.
    pub(super) async fn check(
        &self,
        members: &[(&Node, Chain)],
        bucket: &MemoryBucket,
    ) -> Result<Vec<String>, Violation> {
        if let Some(id) = self.leaked.lock().first() {
            return Err(Violation::Unerased(id.clone()));
        }
        while !members[0]
            .1
            .confirmations(None)
            .await
            .is_ok_and(|all| all.iter().all(|it| it.is_confirmed))
        {
            sleep(Duration::from_millis(500)).await;
        }
        let (all, mut tally) = (self.known.lock().clone(), Vec::new());
        for (id, known) in all {
            let mut shown = Vec::new();
            for (_, chain) in members {
                // A replica that finds damage answers again once it has repaired that.
                let mut value = driver(chain, &id).await;
                while value.is_none() && known != Known::Nothing {
                    sleep(Duration::from_millis(500)).await;
                    value = driver(chain, &id).await;
                }
                shown.extend(value);
            }
            let Some(value) = shown.first() else { continue };
            let is_erased = value["erased_by"].is_string();
            let is_intact = if is_erased { known != Known::Kept } else { *value == secret(&id) };
            if !is_intact || shown.iter().any(|other| other != value) {
                return Err(Violation::Lost(format!("{id}: {shown:?}")));
            }
            let is_in_files = || {
                archived(bucket, &secret(&id))
                    || members.iter().any(|(node, _)| node.holds(&secret(&id)))
            };
            if (is_erased && is_in_files()) || (!is_erased && known == Known::Erased) {
                return Err(Violation::Unerased(id));
            }
            tally.push(format!("value {}", if is_erased { "erased" } else { "kept" }));
        }
        Ok(tally)
    }
}
