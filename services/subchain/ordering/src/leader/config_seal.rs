//! Sealing a config change.
//!
//! One Seal entry makes two blocks. The first holds only the config, as Fabric requires. The second
//! holds the event that records the change, after the update of the events' policy if the endorser
//! key has changed. No event can come between the two.

use std::time::Duration;

use bytes::Bytes;
use selvage_core::config_event_id;
use selvage_event::Event;
use selvage_policy::ChannelConfig;
use selvage_proto::selvage::v1::raft::Seal;
use serde_json::json;

use super::signing::BlockSigner;
use crate::ledger::ReplicaLedger;

/// A config change that has passed the leader's checks.
pub(super) struct CheckedChange {
    pub(super) entry: Bytes,
    pub(super) config: ChannelConfig,
    pub(super) administrator: String,
}

impl CheckedChange {
    /// Returns the change's Seal entry, or `None` if the chain cannot seal it now.
    pub(super) fn seal(self, ledger: &ReplicaLedger) -> Option<Seal> {
        let (setup, state) = (&*ledger.setup, ledger.state());
        let previous = setup.keyring.active();
        let sequence = self.config.sequence();
        // The checks hold only for the config that they were made against.
        if previous.config().sequence() + 1 != sequence {
            return None;
        }
        let mut blocks = BlockSigner::before_config(state.head.clone(), &state.config, setup)?;
        let differences = self.config.differences_from(previous.config());
        let details = json!({
            "administrator": self.administrator,
            "sequence": sequence,
            "block": state.head.height,
            "changes": Vec::from_iter(differences.iter().map(ToString::to_string)),
        });
        let (id, time) = (config_event_id(sequence), Duration::from_micros(blocks.time_micros));
        let event = Event::system(&id, "config_changed", &details.to_string(), time);
        let (channel, namespace) = (setup.identity.channel_id(), setup.identity.namespace());
        let event = event.expect("the details are valid");
        let event = event.wrap(channel, namespace, |_| Default::default());

        let (config, keys) = blocks.sign_config(self.entry)?;
        let policy = self.config.policy_entry(namespace);
        let entries = policy.into_iter().chain(keys.endorse(&event)).collect();
        Some(Seal {
            previous_hash: Bytes::copy_from_slice(&state.head.hash),
            rejections: state.rejections,
            time_micros: blocks.time_micros,
            cuts: vec![config, blocks.sign(Vec::new(), entries)],
            ..Seal::default()
        })
    }
}
