//! Generates random entries that often conflict.
//!
//! Most entries are built from the model's current state, so they commit only if everything before
//! them has been applied. Any ordering mistake in a Committer therefore shows as a wrong status.

use bytes::Bytes;
use rand::{
    RngExt, SeedableRng,
    rngs::Xoshiro256PlusPlus,
    seq::{IndexedRandom, IteratorRandom},
};
use selvage_ledger::{
    KEY_BYTES_MAX, Status, TX_ID_BYTES_MAX,
    namespace::{CONFIG, META},
};
use selvage_proto::{
    applicationpb::{Read, ReadWrite, Write},
    common::HeaderType,
};

use crate::{
    chain::{
        ChainBuilder,
        identities::{KEYS, ORGANISATIONS, config_id, subset},
        mix::Mix,
    },
    serial::{ModelEntry, Organisations, Part, Rule, Signers},
};

const NAMESPACES: [&str; 4] = ["alpha", "beta", "gamma", "delta"];
const GARBAGE: Bytes = Bytes::from_static(b"\xff\xff\xff");

impl ChainBuilder {
    /// Adds about `entries` random entries, in blocks of random sizes. The same `seed` gives the
    /// same entries, although their keys and signatures differ.
    pub fn extend(&mut self, seed: u64, entries: usize, mix: Mix) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let keys = 1 << rng.random_range(1..7);
        let block_size = 1 << rng.random_range(1..7);
        let mut generator = Generator { chain: self, rng, mix, keys, ids: Vec::new() };
        for _ in 0..entries {
            generator.entry();
            if generator.one_in(block_size) {
                generator.chain.cut();
            }
        }
        self.cut();
    }
}

struct Generator<'a> {
    chain: &'a mut ChainBuilder,
    rng: Xoshiro256PlusPlus,
    mix: Mix,
    /// The number of keys that the transactions of each namespace share.
    keys: usize,
    ids: Vec<String>,
}

impl Generator<'_> {
    fn entry(&mut self) {
        if self.mix.configs && self.one_in(120) {
            let organisations = self.organisations();
            self.chain.reconfigure(organisations);
        } else if self.mix.malformed && self.one_in(25) {
            self.undecodable_entry();
        } else {
            self.transaction();
        }
    }

    fn transaction(&mut self) {
        let count = if self.one_in(5) { self.rng.random_range(2..=3) } else { 1 };
        let names = NAMESPACES.into_iter().sample(&mut self.rng, count);
        let missing = names.iter().find(|name| self.chain.model.rule(name).is_none());
        let mut parts: Vec<Part> = names.iter().map(|name| self.part(name)).collect();
        if self.one_in(if missing.is_some() { 2 } else { 25 }) {
            let (name, rule) = (missing.unwrap_or(&names[0]), self.rule());
            let mut policy = self.chain.policy_part(name, &rule);
            self.maybe_corrupt(&mut policy);
            // Sometimes keep a part, so that one transaction both uses a namespace and changes its
            // policy.
            parts.truncate(self.one_in(4).into());
            parts.push(policy);
        }
        if self.mix.malformed && self.one_in(15) {
            self.malform(&mut parts);
        }
        let has_metadata = self.mix.extremes && self.one_in(10);
        let metadata = if has_metadata { vec![self.value(), "note".into()] } else { Vec::new() };
        let id = self.id();
        self.chain.submit_with_metadata(&id, metadata, parts);
    }

    fn part(&mut self, name: &str) -> Part {
        let count = self.rng.random_range(1..=4);
        let keys = (0..self.keys).sample(&mut self.rng, count);
        let writes: Vec<_> = keys.iter().map(|key| (format!("key{key}"), self.value())).collect();
        let mut part = self.chain.part(name, writes);

        let namespace = &mut part.namespace;
        let writer = self.rng.random_range(0..keys.len());
        for (index, access) in std::mem::take(&mut namespace.read_writes).into_iter().enumerate() {
            let ReadWrite { key, mut version, value } = access;
            if self.one_in(20) {
                version = self.other_version(version);
            }
            match self.rng.random_range(0..4) {
                0 if index != writer => namespace.reads_only.push(Read { key, version }),
                1 => namespace.blind_writes.push(Write { key, value }),
                _ => namespace.read_writes.push(ReadWrite { key, version, value }),
            }
        }
        self.maybe_corrupt(&mut part);
        part
    }

    /// Sometimes gives the part the wrong signers, or the previous or next version of the policy.
    fn maybe_corrupt(&mut self, part: &mut Part) {
        let version = &mut part.namespace.ns_version;
        match self.rng.random_range(0..50) {
            0 | 1 => part.signers = Signers::Forger,
            2 | 3 => part.signers = Signers::Key(self.rng.random_range(0..KEYS)),
            4..=6 => part.signers = Signers::Members(self.organisations()),
            7 => *version = version.saturating_sub(1),
            8 => *version += 1,
            9 if self.mix.extremes && self.one_in(4) => *version = u64::MAX,
            _ => {}
        }
    }

    /// Returns a wrong version, mostly one that the key had or will have. A Committer that runs the
    /// transaction too early or too late would accept it.
    fn other_version(&mut self, version: Option<u64>) -> Option<u64> {
        match self.rng.random_range(0..8) {
            0 if self.mix.extremes => Some(1 << 63),
            1 if self.mix.extremes => Some(u64::MAX),
            2 => None,
            3..=5 => version.map_or(Some(0), |version| version.checked_sub(1)),
            _ => Some(version.map_or(0, |version| version + 1)),
        }
    }

    fn malform(&mut self, parts: &mut Vec<Part>) {
        let index = self.rng.random_range(0..parts.len());
        let Part { namespace, signers } = &mut parts[index];
        let write = |key: Bytes| Write { key, value: "value".into() };
        match self.rng.random_range(0..11) {
            0 => parts.clear(),
            1 => parts.push(parts[index].clone()),
            2 => *signers = Signers::Nobody,
            3 => namespace.ns_id = if self.one_in(2) { CONFIG } else { "Bad name" }.into(),
            4 => (namespace.read_writes, namespace.blind_writes) = (Vec::new(), Vec::new()),
            5 => namespace.reads_only.push(Read::default()),
            6 => namespace.blind_writes.extend([write("twice".into()), write("twice".into())]),
            7 => parts[index] = self.chain.part(META, [("alpha", GARBAGE)]),
            8 => parts[index] = self.chain.policy_part(META, &Rule::Key(0)),
            9 if self.mix.extremes => {
                let length = KEY_BYTES_MAX + self.rng.random_range(0..=1);
                let key: Vec<u8> = (0..length).map(|_| self.rng.random()).collect();
                namespace.blind_writes.push(write(key.into()));
            }
            _ => {
                parts[index] = self.chain.policy_part("alpha", &Rule::Key(0));
                parts[index].namespace.blind_writes.push(write("beta".into()));
            }
        }
    }

    /// Adds an entry that holds no decodable transaction.
    fn undecodable_entry(&mut self) {
        let id = self.id();
        let envelope = |kind, id: &str| self.chain.envelope(kind, id, GARBAGE);
        let unusable =
            |kind, status| (envelope(kind, &id), ModelEntry::Unusable { id: id.clone(), status });
        let (bytes, entry) = match self.rng.random_range(0..6) {
            0 => (GARBAGE, ModelEntry::Nameless(Status::BAD_ENVELOPE)),
            1 => (envelope(HeaderType::Message, ""), ModelEntry::Nameless(Status::MISSING_TX_ID)),
            2 => unusable(HeaderType::EndorserTransaction, Status::UNSUPPORTED_ENVELOPE_PAYLOAD),
            3 if self.mix.extremes => unusable(HeaderType::Config, Status::CONFIG_TX_INVALID),
            4 if self.mix.extremes => {
                let huge = envelope(HeaderType::Message, &"x".repeat(TX_ID_BYTES_MAX + 1));
                (huge, ModelEntry::Nameless(Status::BAD_ENVELOPE))
            }
            _ => unusable(HeaderType::Message, Status::BAD_ENVELOPE_PAYLOAD),
        };
        self.chain.push(bytes, &entry);
    }

    /// Returns an id that is usually new. Sometimes it is a recent one that may still be in flight,
    /// an old one, or the one that the next config will use.
    fn id(&mut self) -> String {
        let recent = self.ids.len().saturating_sub(4);
        let repeated = match self.rng.random_range(0..400) {
            0..12 => self.ids[recent..].choose(&mut self.rng).cloned(),
            12..24 => self.ids.choose(&mut self.rng).cloned(),
            24 if self.mix.extremes => Some(config_id(self.chain.channel.sequence + 1)),
            _ => None,
        };
        let new = || format!("tx-{}-{}", self.chain.blocks.len(), self.chain.uncut.len());
        let id = repeated.unwrap_or_else(new);
        self.ids.push(id.clone());
        id
    }

    fn rule(&mut self) -> Rule {
        match self.rng.random_range(0..20) {
            0 if self.mix.extremes => Rule::NoOne,
            1..=3 if self.mix.extremes => Rule::Anyone,
            4..=10 => {
                let of = self.organisations();
                Rule::Members(self.rng.random_range(1..=of.len().min(2)), of)
            }
            _ => Rule::Key(self.rng.random_range(0..KEYS)),
        }
    }

    fn organisations(&mut self) -> Organisations {
        subset(self.rng.random_range(1..1 << ORGANISATIONS))
    }

    fn value(&mut self) -> Bytes {
        let length = if self.one_in(8) { 0 } else { 8 };
        Bytes::copy_from_slice(&self.rng.random::<[u8; 8]>()[..length])
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.random_ratio(1, count)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn statuses(seed: u64, entries: usize) -> Vec<Status> {
        let mut chain = ChainBuilder::new("127.0.0.1:7050");
        chain.extend(seed, entries, Mix::FULL);
        chain.statuses().concat()
    }

    #[test]
    fn a_seed_always_gives_the_same_statuses() {
        assert_eq!(statuses(1, 200), statuses(1, 200));
        assert_ne!(statuses(1, 200), statuses(2, 200));
    }

    #[test]
    fn random_chains_reach_every_status_and_still_commit_much() {
        let all: Vec<Status> = (0..4).flat_map(|seed| statuses(seed, 600)).collect();
        let reached: BTreeSet<i32> = all.iter().map(|status| status.0).collect();
        assert_eq!(reached, (1..=3).chain(100..=104).chain(106..=115).collect());
        let committed = all.iter().filter(|status| **status == Status::COMMITTED).count();
        assert!(committed > all.len() / 3, "{committed} of {}", all.len());
    }
}
