//! The precheck, which runs rules that may be slow before their envelopes are accepted.
//!
//! Accepted envelopes are sealed in order, so a slow rule in the sealer would delay every later
//! envelope. Here it delays only its own request. The leader keeps the verdicts in memory for the
//! sealer, which runs the rules itself if it finds none, as happens after a change of leader.
//!
//! Dry runs and cross-chain transactions use [`run_rules`] too, on any replica, and so share its
//! limits.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::{id_of, level};
use selvage_event::Content;
use selvage_proto::selvage::v1::raft::Admitted;
use selvage_task::blocking;
use tokio::time::{Instant, timeout};

use super::certification;
use crate::{hooks::Rejected, ledger::ReplicaLedger, setup::Setup};

/// After this long, a call starts on no further envelope. The caller sends the rest of the request
/// in another call.
const SLICE: Duration = Duration::from_millis(500);
/// How long a call waits for a thread and for its verdicts. The forwarding replica waits longer
/// than this.
const TIMEOUT: Duration = Duration::from_secs(4);

pub(super) type RuleResult = Result<(), Rejected>;

/// Runs the rules on as many of the first `envelopes` as there is time for, which may be none, and
/// returns their verdicts. The work counts against the limits of the first envelope's party, and
/// stops after the current event if the call is cancelled.
pub(crate) async fn run_rules(setup: &Arc<Setup>, envelopes: Vec<Bytes>) -> Vec<RuleResult> {
    let (setup, verdicts) = (Arc::clone(setup), Arc::new(Mutex::new(Vec::new())));
    let found = Arc::clone(&verdicts);
    let run = async {
        let party = envelopes.first().and_then(|first| setup.party_of(first));
        let permit = setup.rule_threads.acquire(party).await;
        blocking(move || {
            // The permit moves into the thread, so a rule that hangs still counts against the limits.
            let (_permit, end) = (permit, Instant::now() + SLICE);
            // Once the caller has dropped its handle to the verdicts, nobody reads them.
            let is_awaited = || Arc::strong_count(&found) > 1;
            for envelope in envelopes.iter().take_while(|_| is_awaited()) {
                let content = Content::read(envelope, setup.identity.namespace());
                let verdict: RuleResult =
                    certification::verdicts(&setup, id_of(envelope), envelope, &content)
                        .take_while(|_| is_awaited())
                        .collect();
                found.lock().push(verdict);
                if Instant::now() >= end {
                    break;
                }
            }
        })
        .await;
    };
    let _ = timeout(TIMEOUT, run).await;
    std::mem::take(&mut verdicts.lock())
}

#[derive(Default)]
pub(super) struct Precheck {
    /// The verdicts on envelopes that are accepted or about to be, by id. The sealer removes them.
    verdicts: Mutex<HashMap<String, (Bytes, RuleResult)>>,
}

impl Precheck {
    /// Returns whether `submissions` must be prechecked.
    pub(super) fn is_needed(ledger: &ReplicaLedger, submissions: &[Admitted]) -> bool {
        !ledger.setup.hooks.rules.iter().all(|rule| rule.is_quick())
            // A cross-chain event has already been certified by the replica that received it.
            && submissions.first().is_some_and(|first| first.half.is_none())
            && ledger.state().config.allows(level::PARTIAL_ANSWERS)
    }

    /// Stores the verdict on an accepted envelope for the sealer.
    pub(super) fn keep(&self, envelope: Bytes, verdict: RuleResult) {
        self.verdicts.lock().insert(id_of(&envelope).into(), (envelope, verdict));
    }

    /// Removes and returns the stored verdict on `envelope`, if there is one.
    pub(super) fn take(&self, envelope: &Bytes) -> Option<RuleResult> {
        let mut verdicts = self.verdicts.lock();
        if verdicts.is_empty() {
            return None;
        }
        let (prechecked, verdict) = verdicts.remove(id_of(envelope))?;
        (prechecked == envelope).then_some(verdict)
    }
}
