//! The precheck, which runs rules that may be slow before their envelopes are accepted.
//!
//! Accepted envelopes are sealed in order, so a slow rule in the sealer would delay every later
//! envelope. Here it delays only its own request. The leader keeps the verdicts in memory for the
//! sealer, which runs the rules itself if it finds none, as happens after a change of leader.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::{Party, id_of, level};
use selvage_event::Content;
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::certification;
use crate::{hooks::Rejected, ledger::ReplicaLedger};

/// After this long, a call starts on no further envelope. The caller sends the rest of the request
/// in another call.
const SLICE: Duration = Duration::from_millis(500);
/// How long a call waits for a thread and for its verdicts. The forwarding replica waits longer
/// than this.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How many requests are prechecked at a time. One party gets at most half of these threads.
const THREADS_MAX: usize = 64;

pub(super) type Verdict = Result<(), Rejected>;

pub(super) struct Precheck {
    threads: Arc<Semaphore>,
    /// Each party's share of the threads.
    shares: Mutex<HashMap<Option<Party>, Arc<Semaphore>>>,
    /// The verdicts on envelopes that are accepted or about to be, by id. The sealer removes them.
    verdicts: Mutex<HashMap<String, (Bytes, Verdict)>>,
}

impl Precheck {
    pub(super) fn new() -> Self {
        let threads = Arc::new(Semaphore::new(THREADS_MAX));
        Self { threads, shares: Mutex::default(), verdicts: Mutex::default() }
    }

    /// Returns whether `submissions` must be prechecked.
    pub(super) fn is_needed(ledger: &ReplicaLedger, submissions: &[Admitted]) -> bool {
        !ledger.setup.hooks.rules.iter().all(|rule| rule.is_quick())
            // A cross-chain event has already been certified by the replica that received it.
            && submissions.first().is_some_and(|first| first.half.is_none())
            && ledger.state().config.allows(level::PARTIAL_ANSWERS)
    }

    /// Runs the rules on as many of the first `submissions` as there is time for, which may be none,
    /// and returns their verdicts.
    pub(super) async fn run(
        &self,
        ledger: &ReplicaLedger,
        submissions: &[Admitted],
        party: Option<Party>,
    ) -> Vec<Verdict> {
        let setup = Arc::clone(&ledger.setup);
        let share = {
            let mut shares = self.shares.lock();
            shares.retain(|_, share| Arc::strong_count(share) > 1);
            let share = shares.entry(party);
            Arc::clone(share.or_insert_with(|| Arc::new(Semaphore::new(THREADS_MAX / 2))))
        };
        let envelopes: Vec<_> = submissions.iter().map(|it| it.envelope.clone()).collect();
        let verdicts = Arc::new(Mutex::new(Vec::new()));
        let found = Arc::clone(&verdicts);
        let precheck = async {
            let turn =
                (share.acquire_owned().await, Arc::clone(&self.threads).acquire_owned().await);
            blocking(move || {
                // The permits move into the thread, so a rule that hangs still counts against the
                // limits.
                let (_turn, end) = (turn, Instant::now() + SLICE);
                for envelope in &envelopes {
                    let content = Content::read(envelope, setup.identity.namespace());
                    // A large atomic group can outlast the call. Once the caller has dropped its
                    // handle to the verdicts, nobody reads them, so the rest is skipped.
                    let verdict: Verdict =
                        certification::verdicts(&setup, id_of(envelope), envelope, &content)
                            .take_while(|_| Arc::strong_count(&found) > 1)
                            .collect();
                    found.lock().push(verdict);
                    if Instant::now() >= end {
                        break;
                    }
                }
            })
            .await;
        };
        let _ = timeout(TIMEOUT, precheck).await;
        std::mem::take(&mut verdicts.lock())
    }

    /// Stores the verdict on an accepted envelope for the sealer.
    pub(super) fn keep(&self, envelope: Bytes, verdict: Verdict) {
        self.verdicts.lock().insert(id_of(&envelope).into(), (envelope, verdict));
    }

    /// Removes and returns the stored verdict on `envelope`, if there is one.
    pub(super) fn take(&self, envelope: &Bytes) -> Option<Verdict> {
        let mut verdicts = self.verdicts.lock();
        if verdicts.is_empty() {
            return None;
        }
        let (prechecked, verdict) = verdicts.remove(id_of(envelope))?;
        (prechecked == envelope).then_some(verdict)
    }
}
