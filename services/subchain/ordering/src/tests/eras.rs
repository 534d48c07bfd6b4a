//! An administrator who changes a test chain's config, and a check of the blocks of every config.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use selvage_identity::{ChainIdentity, Change};
use selvage_ledger::{BlockNumber, Height, Status, block, envelope, namespace};
use selvage_policy::{ChannelConfig, PolicySet};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem, Tx},
    common::Block,
    servicepb::{TxWithRef, VerifierUpdates},
};

use super::rig::{IDENTITY, Node};
use crate::Chain;

/// The holder of the chain's whole identity.
pub(super) struct Admin(pub(super) ChainIdentity);

impl Default for Admin {
    fn default() -> Self {
        Self(IDENTITY.clone())
    }
}

impl Admin {
    /// Makes the keys for `change`, and signs it as the successor of the config that `chain` has.
    pub(super) fn plan(&mut self, chain: &Chain, change: &Change) -> Bytes {
        let config = Arc::clone(chain.keys().config());
        self.0 = self.0.stage(&config, change).unwrap();
        self.0.plan(&config, change).unwrap().unwrap()
    }

    /// Gives the keys to a node, and to its process if that is `running`.
    pub(super) fn equip(&self, node: &mut Node, running: Option<&Chain>) {
        node.identity = self.0.clone();
        if let Some(chain) = running {
            chain.setup.keyring.update(|_| Ok(self.0.clone())).unwrap();
        }
    }
}

/// Follows a chain as a Committer does. Returns the first block that it would refuse, or in which an
/// entry would fail for its endorsement. The tests leave events unendorsed until a rotation.
pub(super) fn first_invalid(blocks: &[Block]) -> Option<u64> {
    let config = ChannelConfig::from_block(&blocks[0]).unwrap();
    let policies = PolicySet::new(Arc::default(), true);
    let mut follower = Follower { config, number: BlockNumber::GENESIS, policies, version: None };
    follower.load_config(&block::entries(&blocks[0])[0]);
    blocks[1..].iter().find(|it| follower.follow(it).is_none()).map(|it| block::number(it).0)
}

struct Follower {
    config: ChannelConfig,
    /// The block that holds `config`.
    number: BlockNumber,
    policies: PolicySet,
    /// The version of the events' policy, once it exists.
    version: Option<u64>,
}

impl Follower {
    fn follow(&mut self, block: &Block) -> Option<()> {
        self.config.verify_block(block, self.number).ok()?;
        match block::entries(block) {
            [only] if envelope::is_config(only) => {
                self.config = self.config.verify_change(only).ok()?;
                self.number = block::number(block);
                self.load_config(only);
                Some(())
            }
            entries => entries.iter().try_for_each(|entry| self.commit(entry)),
        }
    }

    fn load_config(&mut self, entry: &Bytes) {
        let config = Some(ConfigTransaction { envelope: entry.clone(), version: 0 });
        self.policies.apply(&VerifierUpdates { config, namespace_policies: None }).unwrap();
    }

    fn commit(&mut self, entry: &Bytes) -> Option<()> {
        let scanned = envelope::scan(entry).ok()?;
        let tx = Tx::decode(scanned.data).ok()?;
        let writes = tx.namespaces.first()?.clone();
        let r#ref = Some(Height::new(self.number, 0).tx_ref(scanned.tx_id));
        let judged = self.policies.judge(&[TxWithRef { r#ref, content: Some(tx) }]);
        let is_endorsed = judged == [Status::COMMITTED];
        if writes.ns_id != namespace::META {
            let version = self.version.filter(|version| *version == writes.ns_version)?;
            return (is_endorsed || version == 0).then_some(());
        }
        let write = writes.read_writes.first()?;
        let is_current =
            writes.ns_version == self.config.sequence() && write.version == self.version;
        (is_endorsed && is_current).then_some(())?;
        self.version = Some(self.version.map_or(0, |version| version + 1));
        let item =
            PolicyItem { namespace: "events".into(), policy: write.value.clone(), version: 0 };
        let namespace_policies = Some(NamespacePolicies { policies: vec![item] });
        self.policies.apply(&VerifierUpdates { config: None, namespace_policies }).ok()
    }
}
