//! Asking rules that may be slow before their envelopes are accepted.
//!
//! Accepted envelopes are sealed in order, so a slow rule there would hold up every later one. Here
//! it holds up only its own request. The verdicts wait in the leader's memory for the sealer, which
//! asks the rules itself if it finds none, as after a change of leader.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_event::Event;
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{Candidate, archive::id_of, ledger::ReplicaLedger, level};

/// After this long no further envelope of a request is begun. The rest comes in another call.
const SLICE: Duration = Duration::from_millis(500);
/// How long a call waits for a thread and for its verdicts. The caller waits longer than this.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How many requests are vetted at a time. One party gets half of these threads at most.
const THREADS_MAX: usize = 64;

pub(super) type Verdict = Result<(), String>;

pub(super) struct Vetting {
    threads: Arc<Semaphore>,
    /// By organisation, or else by the key's name.
    shares: Mutex<HashMap<Option<String>, Arc<Semaphore>>>,
    /// For the envelopes that are accepted or about to be, by id, until the sealer takes them.
    verdicts: Mutex<HashMap<String, (Bytes, Verdict)>>,
}

impl Vetting {
    pub(super) fn new() -> Self {
        let threads = Arc::new(Semaphore::new(THREADS_MAX));
        Self { threads, shares: Mutex::default(), verdicts: Mutex::default() }
    }

    /// The verdicts on as many of the first `submissions` as there is time for, which may be none.
    /// `None` if they need no vetting.
    pub(super) async fn vet(
        &self,
        ledger: &ReplicaLedger,
        submissions: &[Admitted],
    ) -> Option<Vec<Verdict>> {
        let (setup, first) = (Arc::clone(&ledger.setup), submissions.first()?);
        // A cross-chain event has been certified by the replica that took it.
        if setup.hooks.rules.iter().all(|rule| rule.is_quick())
            || first.half.is_some()
            || ledger.state().format_level < level::PARTIAL_ANSWERS
        {
            return None;
        }
        let owner = Event::read(&first.envelope, setup.identity.namespace()).map(|it| it.owner());
        let share = {
            let mut shares = self.shares.lock();
            shares.retain(|_, share| Arc::strong_count(share) > 1);
            let share = shares.entry(owner.and_then(|it| it.organisation.or(it.name)));
            Arc::clone(share.or_insert_with(|| Arc::new(Semaphore::new(THREADS_MAX / 2))))
        };
        let envelopes: Vec<_> = submissions.iter().map(|it| it.envelope.clone()).collect();
        let verdicts = Arc::new(Mutex::new(Vec::new()));
        let found = Arc::clone(&verdicts);
        let vetting = async {
            let turn =
                (share.acquire_owned().await, Arc::clone(&self.threads).acquire_owned().await);
            blocking(move || {
                // A rule that hangs keeps its turn.
                let (_turn, end) = (turn, Instant::now() + SLICE);
                for envelope in &envelopes {
                    let event = Event::read(envelope, setup.identity.namespace());
                    let (chain, id, event) = (&setup.name, id_of(envelope), event.as_ref());
                    let verdict = setup.hooks.certify(&Candidate { chain, id, envelope, event });
                    found.lock().push(verdict);
                    if Instant::now() >= end {
                        break;
                    }
                }
            })
            .await;
        };
        let _ = timeout(TIMEOUT, vetting).await;
        Some(std::mem::take(&mut verdicts.lock()))
    }

    pub(super) fn keep(&self, envelope: Bytes, verdict: Verdict) {
        self.verdicts.lock().insert(id_of(&envelope).into(), (envelope, verdict));
    }

    /// Forgets the verdict on `envelope`, and returns it.
    pub(super) fn take(&self, envelope: &Bytes) -> Option<Verdict> {
        let mut verdicts = self.verdicts.lock();
        if verdicts.is_empty() {
            return None;
        }
        let (vetted, verdict) = verdicts.remove(id_of(envelope))?;
        (vetted == envelope).then_some(verdict)
    }
}
