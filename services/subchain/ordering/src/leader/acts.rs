//! An administrator's acts, which the proposer performs between two batches. This file locks a
//! chain down and resumes it, with an event that records who did so.
//!
//! A lockdown's event gets a block of its own, which is written to the journal together with the
//! lockdown. It passes neither the backlog nor a hook, so nothing that is slow or stuck can delay the
//! lockdown. If the chain cannot seal that block, the event joins the backlog, as a resumption's
//! always does.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use prost::Message;
use selvage_core::{State, level};
use selvage_event::{Event, RESTORE_ID_PREFIX};
use selvage_proto::selvage::v1::{
    BlockStamp, Declaration,
    raft::{Admitted, Seal, entry::Kind},
};
use serde_json::json;

use super::{config_seal::CheckedChange, signing::BlockSigner};
use crate::{
    ledger::ReplicaLedger,
    raft::{Command, Raft},
    setup::{self, Setup},
};

/// The name under which an act of the admin service is recorded.
const OPERATOR: &str = "operator";

/// An order that may need blocks of its own.
pub(super) enum Act {
    Switch(Switch),
    Reconfigure(Box<CheckedChange>),
}

impl Act {
    /// Writes the act and its event to the journal. Returns the index of the last entry, or `None`
    /// if the outcome is unknown. No other Seal entry may be on its way meanwhile.
    pub(super) async fn perform(self, raft: &Raft, ledger: &ReplicaLedger) -> Option<u64> {
        match self {
            Self::Switch(switch) => switch.perform(raft, ledger).await,
            Self::Reconfigure(change) => {
                can_seal(&ledger.setup, &ledger.state()).then_some(())?;
                Some(write(raft, [Kind::Seal(change.seal(ledger)?)]).await?.0)
            }
        }
    }
}

/// An order to set one of the chain's two lockdown switches.
pub(super) enum Switch {
    /// An order from the REST API.
    Requested { lockdown: bool, administrator: String },
    /// An order from the admin service.
    Declared(Declaration),
}

impl Switch {
    pub(super) fn requested(lockdown: bool, administrator: &str) -> Self {
        Self::Requested { lockdown, administrator: administrator.into() }
    }

    async fn perform(self, raft: &Raft, ledger: &ReplicaLedger) -> Option<u64> {
        let (event, seal) = {
            let (setup, state) = (&*ledger.setup, ledger.state());
            let event = self.event(setup, &state);
            let sealable = event.as_ref().filter(|_| self.locks() && can_seal(setup, &state));
            let seal = sealable.and_then(|event| seal(setup, &state, event.envelope.clone()));
            (event, seal)
        };
        let switch = match self {
            Self::Requested { lockdown, .. } => Kind::Lockdown(lockdown),
            Self::Declared(declaration) => Kind::Declare(declaration),
        };
        let first = seal.map(Kind::Seal).or_else(|| event.clone().map(Kind::Record));
        let (index, took_effect) = write(raft, first.into_iter().chain([switch])).await?;
        match event {
            // Something else has extended the chain since the block was signed.
            Some(event) if !took_effect => Some(write(raft, [Kind::Record(event)]).await?.0),
            _ => Some(index),
        }
    }

    fn locks(&self) -> bool {
        match self {
            Self::Requested { lockdown, .. } => *lockdown,
            Self::Declared(declaration) => declaration.lockdown,
        }
    }

    /// Returns the event that records the act. There is none if the switch is already in that
    /// position, so a retry records nothing.
    fn event(&self, setup: &Setup, state: &State) -> Option<Admitted> {
        let (was_locked, administrator, declared) = match self {
            Self::Requested { administrator, .. } => (state.lockdown, &**administrator, false),
            Self::Declared(_) => (state.declaration.lockdown, OPERATOR, true),
        };
        if was_locked == self.locks() || !state.config.allows(level::RECORDED_LOCKDOWNS) {
            return None;
        }
        // While the clock is in doubt, the newest block has the last time that can be trusted.
        let time = setup.clock.certain_time().unwrap_or_else(|_| {
            let stamp = BlockStamp::decode(state.head.stamp.clone()).unwrap_or_default();
            Duration::from_micros(stamp.time_micros)
        });
        let kind = if self.locks() { "chain_locked_down" } else { "chain_resumed" };
        let id = format!("SYSTEM:{kind}:{:032x}", rand::random::<u128>());
        let details = json!({"administrator": administrator, "declared": declared});
        let event = Event::system(&id, kind, &details.to_string(), time);
        let envelope = setup::wrap(&setup.identity, &event.expect("the details are valid"));
        Some(Admitted { envelope, received_micros: time.as_micros() as u64, ..Admitted::default() })
    }
}

/// Returns whether the next block may be an act's. Block 1 must create the events' namespace, and
/// the first block after a restore must begin with the event that records the restore.
fn can_seal(setup: &Setup, state: &State) -> bool {
    let awaits_restore =
        state.backlog.iter().next().is_some_and(|first| first.id.starts_with(RESTORE_ID_PREFIX));
    state.head.height > 1
        && !awaits_restore
        && !state.is_locked_down()
        && !setup.clock.is_uncertain()
}

/// Returns the Seal entry for a block that holds only `envelope`, if this replica has the keys.
fn seal(setup: &Setup, state: &State, envelope: Bytes) -> Option<Seal> {
    let mut signer = BlockSigner::after(state.head.clone(), &state.config, setup)?;
    Some(Seal {
        previous_hash: Bytes::copy_from_slice(&state.head.hash),
        rejections: state.rejections,
        time_micros: signer.time_micros,
        cuts: vec![signer.sign(Vec::new(), vec![envelope])],
        ..Seal::default()
    })
}

/// Writes `entries` with one sync. Returns the index of the last, and whether all took effect.
async fn write(raft: &Raft, entries: impl IntoIterator<Item = Kind>) -> Option<(u64, bool)> {
    let commands = Vec::from_iter(entries.into_iter().map(Command));
    let count = commands.len();
    let results: Vec<_> = raft.client_write_many(commands).await.ok()?.collect().await;
    let written: Vec<_> = results.into_iter().filter_map(|result| result.ok()?.ok()).collect();
    let last = written.last().filter(|_| written.len() == count)?;
    Some((last.log_id.index, written.iter().all(|it| it.response)))
}
