//! Sending and erasing values, and checking that exactly the erased ones are gone everywhere.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use selvage_event::condition;
use selvage_testkit::{MemoryBucket, PATIENCE};
use tokio::time::sleep;

use super::{
    calls::timed,
    report::{count, fail},
    violation::Violation,
};
use crate::{
    Admission, Chain, ValueMatches, ValueSearch,
    tests::{
        erasure::{archived, driver, personal, secret, try_to_erase},
        rig::{Node, occurrences},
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
}

impl Erasures {
    /// Sends the event `id` with an erasable value. With `eraser`, it then erases that value there,
    /// retries the event, and reads it.
    pub(super) async fn run(&self, chain: &Chain, id: &str, eraser: Option<Chain>) {
        let note = |known| _ = self.known.lock().insert(id.into(), known);
        note(Known::Nothing);
        let submit = || timed(chain, ("submit", id), chain.submit(personal(id, id)));
        if !matches!(submit().await.1, Admission::Accepted | Admission::Duplicate) {
            return;
        }
        let Some(eraser) = eraser else { return note(Known::Kept) };
        let erase = try_to_erase(&eraser, id, Duration::from_secs(2));
        if timed(&eraser, ("erase", id), erase).await.1.is_some() {
            note(Known::Erased);
            submit().await;
            let (_, shown) = timed(chain, ("read", id), driver(chain, id)).await;
            if shown.is_some_and(|value| value.is_string()) {
                fail(Violation::Unerased(format!("{id} is shown")));
            }
        }
    }

    /// Searches for a value that is known to be kept or erased. Only the first kind must be found.
    pub(super) async fn search(&self, chain: &Chain) {
        let all = self.known.lock().clone();
        let known = all.into_iter().filter(|(_, known)| *known != Known::Nothing);
        let Some((id, known)) = known.choose(&mut rand::rng()) else { return };
        // This waits until the event is in a block, and the replica has caught up.
        let Some(_) = timed(chain, ("read", &id), driver(chain, &id)).await.1 else { return };
        let conditions = condition::parse(&[("details.driver".into(), secret(&id))]).unwrap();
        let entities = Vec::from_iter(rand::random::<bool>().then(|| "truck".into()));
        let search = chain.matching_values(ValueSearch {
            conditions,
            entities,
            blocks: 0..u64::MAX,
            is_descending: rand::random(),
            matches_max: usize::MAX,
            time_limit: PATIENCE,
        });
        let Ok(Some(ValueMatches { matches, stopped_by: None, .. })) =
            timed(chain, ("search", &id), search).await.1
        else {
            return;
        };
        count("search for an erasable value");
        match (known, matches.iter().all(|it| it.is_empty())) {
            (Known::Kept, true) => fail(Violation::Misread(format!("no search finds {id}"))),
            (Known::Erased, false) => fail(Violation::Unerased(format!("a search finds {id}"))),
            _ => {}
        }
    }

    /// Waits until every member has confirmed every erasure, and checks each one's answers and files.
    pub(super) async fn check(
        &self,
        members: &[(&Node, Chain)],
        bucket: &MemoryBucket,
    ) -> Result<(), Violation> {
        while !members[0]
            .1
            .confirmations(None)
            .await
            .is_ok_and(|all| all.iter().all(|it| it.is_confirmed))
        {
            sleep(Duration::from_millis(500)).await;
        }
        let all = self.known.lock().clone();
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
            let places = if is_erased { places(&secret(&id), members, bucket) } else { Vec::new() };
            if !places.is_empty() || (!is_erased && known == Known::Erased) {
                return Err(Violation::Unerased(format!("{id}, {known:?}: {value} in {places:?}")));
            }
            count(if is_erased { "value erased" } else { "value kept" });
        }
        Ok(())
    }
}

/// Lists the files of the members that have `text`, and the archive if it has.
fn places(text: &str, members: &[(&Node, Chain)], bucket: &MemoryBucket) -> Vec<String> {
    let mut places = Vec::from_iter(archived(bucket, text).then(|| "the archive".to_owned()));
    for (node, _) in members {
        let files = node.disk.files("/").into_iter().filter(|it| occurrences(&it.1, text) > 0);
        places.extend(files.map(|(path, _)| format!("{} {}", node.address, path.display())));
    }
    places
}
