//! The cluster that a seed chooses, and its settings.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use selvage_config::{CelRule, Certification, Interval};
use selvage_model::entities::Rules;
use selvage_testkit::{Bug, MemoryBucket};

use super::crossings::{CHAIN, PARTNER};
use crate::tests::{
    cross::no_bad_type,
    rig::{Node, no_bad_ids},
};

/// Rejects the same events as the rules in Rust do.
const NOTHING_BAD: &str = "!event.event_id.startsWith('bad') && event.event_type != 'bad'";

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) machines: usize,
    /// Whether members are declared, as the operator does, and not listed as peers.
    pub(super) managed: bool,
    /// Whether the chain is founded at format level 1, and its machines are upgraded one by one.
    pub(super) upgrades: bool,
    /// Whether an extra machine runs a second chain, for cross-chain transactions.
    pub(super) has_partner: bool,
    /// The model's rules, which the chain then has in place of the rules in Rust.
    pub(super) rules: Option<Rules>,
    block_size: usize,
    queue_capacity: usize,
    pub(super) snapshot_bytes: u32,
    kept_entries: u64,
    /// Whether the chains have an archive, and prune all the blocks that they can.
    pub(super) prunes: bool,
    pub(super) sync_millis: u64,
}

impl Shape {
    pub(super) fn of(seed: u64) -> Self {
        use Rules::*;
        let rng = &mut Rng::seed_from_u64(seed);
        let machines = *[1, 1, 1, 2, 3, 3, 3, 3, 3, 5].choose(rng).unwrap();
        let managed = rng.random_ratio(1, 3);
        let rules = [None, Some(Quick), Some(Quick), Some(Slow), Some(WithoutEntity)];
        Self {
            machines,
            managed,
            upgrades: managed && rng.random(),
            has_partner: rng.random_ratio(1, 3),
            rules: *rules.choose(rng).unwrap(),
            block_size: *[1, 3, 8].choose(rng).unwrap(),
            queue_capacity: *[8, 10_000].choose(rng).unwrap(),
            snapshot_bytes: *[1500, 6000, 32 << 20].choose(rng).unwrap(),
            kept_entries: *[0, 2, 256].choose(rng).unwrap(),
            prunes: seed % 2 == 1,
            sync_millis: *[0, 2, 2, 10].choose(rng).unwrap(),
        }
    }

    /// Returns whether the rules name the entity.
    pub(super) fn has_views(&self) -> bool {
        self.rules.is_some_and(|rules| rules != Rules::WithoutEntity)
    }

    /// Returns whether the cluster is likely to show `bug`, and is small enough to run quickly.
    pub(super) fn suits(&self, bug: Bug) -> bool {
        let is_alone = self.machines == 1;
        let has_one_segment = self.snapshot_bytes > 1 << 20;
        let is_likely = match bug {
            // With more replicas or segments, a missing sync mostly shows up as damage that stops a
            // replica, and not as a lost event.
            Bug::SkippedSync | Bug::SurvivingValue => is_alone && has_one_segment && !self.prunes,
            Bug::StaleRead => self.machines == 3,
            Bug::DoubledRetry => is_alone && !self.prunes,
            Bug::StaleView => is_alone && self.has_views(),
        };
        is_likely && !self.has_partner && !self.upgrades
    }

    /// Returns the node with this ordinal. The partner's comes after the chain's own.
    pub(super) fn node(self, ordinal: usize, bucket: &MemoryBucket) -> Node {
        let address = |ordinal| format!("pod-{ordinal}:7050");
        let mut node = Node::new(&Arc::default(), &address(ordinal));
        node.hooks.rules = vec![Arc::new(no_bad_ids), Arc::new(no_bad_type)];
        if self.prunes {
            node.archive_in(bucket);
        }
        let config = &mut node.config;
        config.cross_chain.prepare_timeout = Interval::seconds(3);
        config.batching.block_size = self.block_size;
        config.batching.queue_capacity = self.queue_capacity;
        config.batching.enqueue_timeout = Interval::millis(200);
        config.journal.snapshot_bytes = self.snapshot_bytes;
        config.journal.kept_entries = self.kept_entries;
        if ordinal == self.machines {
            config.chain = PARTNER.into();
            return node;
        }
        config.chain = CHAIN.into();
        config.cluster.managed = self.managed;
        let peers = (0..self.machines).filter(|_| !self.managed);
        config.cluster.peers = peers.map(|peer| address(peer).parse().unwrap()).collect();
        if let Some(rules) = self.rules {
            let mut settings: Certification = serde_json::from_value(rules.settings()).unwrap();
            settings.rules.push(CelRule { expression: NOTHING_BAD.into(), message: "bad".into() });
            (config.certification, node.hooks.rules) = (settings, Vec::new());
        }
        if self.upgrades {
            node.known_format_level = 1;
        }
        node
    }
}
