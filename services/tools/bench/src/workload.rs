//! The seven Committer workloads, and the keys that their transactions use.

use std::{fmt, str::FromStr};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde::Serialize;

/// The `skewed` workload draws its keys from this many of the loaded keys.
const POPULAR_KEYS_MAX: u64 = 100_000;
/// The exponent of the Zipf distribution that `skewed` uses.
const SKEW: f64 = 0.99;
/// The distance between the keys that `update` rewrites. It is prime, so that every key is visited
/// before any repeats.
const STRIDE: u64 = 314_159;

/// A Committer workload. Each transaction reads and writes two keys, and must commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Independent transactions on new keys.
    Insert,
    /// Independent transactions on existing keys.
    Update,
    /// Transactions on existing keys, a few of which are very popular.
    Skewed,
    /// Transactions that all rewrite the same key, and each create a new one.
    Hot,
    /// Like `Insert`, but endorsed by members of two out of three organisations.
    Msp,
    /// Like `Insert`, but with one transaction in flight at a time.
    Lone,
    /// Like `Insert`, but in small blocks at a fixed rate.
    Latency,
}

impl Workload {
    /// Every workload.
    pub const ALL: [Self; 7] =
        [Self::Insert, Self::Update, Self::Skewed, Self::Hot, Self::Msp, Self::Lone, Self::Latency];

    /// Returns the workload's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Skewed => "skewed",
            Self::Hot => "hot",
            Self::Msp => "msp",
            Self::Lone => "lone",
            Self::Latency => "latency",
        }
    }

    /// Returns the default number of transactions to measure.
    pub(super) fn transactions(self) -> u64 {
        match self {
            Self::Msp => 100_000,
            Self::Lone => 2000,
            _ => 200_000,
        }
    }

    /// Returns the default number of warm-up transactions for a run that measures `measured`.
    pub(super) fn warm_up(self, measured: u64) -> u64 {
        measured / if self == Self::Lone { 10 } else { 5 }
    }

    /// Returns the number of transactions in a block.
    pub(super) fn block_size(self) -> usize {
        match self {
            Self::Lone => 1,
            Self::Latency => 100,
            _ => 500,
        }
    }

    /// Returns the most transactions that may be waiting for their status.
    pub(super) fn in_flight_max(self) -> usize {
        if self == Self::Lone { 1 } else { 20_000 }
    }
}

/// The error for a name that is not a [`Workload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the workloads are {}", Workload::ALL.map(Workload::name).join(", "))]
pub struct UnknownWorkload;

impl FromStr for Workload {
    type Err = UnknownWorkload;

    fn from_str(name: &str) -> Result<Self, UnknownWorkload> {
        Self::ALL.into_iter().find(|workload| workload.name() == name).ok_or(UnknownWorkload)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A key that a transaction reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    /// The key's number.
    pub(super) key: u64,
    /// The version that the key has if all earlier transactions commit, or `None` for a new key.
    pub(super) version: Option<u64>,
}

impl Access {
    pub(super) fn create(key: u64) -> Self {
        Self { key, version: None }
    }
}

/// Returns an endless sequence of the keys that each transaction uses. The database must start with
/// `loaded` keys at version 0, and `loaded` must be at least 2.
pub(super) fn accesses(
    workload: Workload,
    loaded: u64,
) -> Box<dyn Iterator<Item = [Access; 2]> + Send> {
    let transactions = 0u64..;
    match workload {
        Workload::Insert | Workload::Msp | Workload::Lone | Workload::Latency => {
            Box::new(transactions.map(move |j| [0, 1].map(|n| Access::create(loaded + 2 * j + n))))
        }
        Workload::Update => {
            let stride = if loaded.is_multiple_of(STRIDE) { 1 } else { STRIDE };
            let access = move |n| Access { key: n * stride % loaded, version: Some(n / loaded) };
            Box::new(transactions.map(move |j| [access(2 * j), access(2 * j + 1)]))
        }
        Workload::Hot => Box::new(
            transactions
                .map(move |j| [Access { key: 0, version: Some(j) }, Access::create(loaded + j)]),
        ),
        Workload::Skewed => Box::new(skewed(loaded.min(POPULAR_KEYS_MAX) as usize)),
    }
}

fn skewed(keys: usize) -> impl Iterator<Item = [Access; 2]> {
    let mut total = 0.0;
    let weight_up_to: Vec<f64> = (1..=keys)
        .map(|rank| {
            total += (rank as f64).powf(-SKEW);
            total
        })
        .collect();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut draw = move || {
        let point = rng.random_range(0.0..total);
        weight_up_to.partition_point(|weight| *weight < point)
    };
    let mut versions = vec![0; keys];
    std::iter::repeat_with(move || {
        let first = draw();
        let mut second = draw();
        while second == first {
            second = draw();
        }
        [first, second].map(|key| {
            versions[key] += 1;
            Access { key: key as u64, version: Some(versions[key] - 1) }
        })
    })
}

/// The fewest keys that a database can be loaded with, because each transaction uses two.
pub const KEYS_MIN: u64 = 2;

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_transaction_reads_the_versions_that_those_before_it_leave() {
        for workload in Workload::ALL {
            for loaded in [2, 3, 1000, STRIDE] {
                let mut written = HashMap::new();
                for pair in accesses(workload, loaded).take(2000) {
                    assert_ne!(pair[0].key, pair[1].key, "{workload} on {loaded} keys");
                    for Access { key, version } in pair {
                        let current = written.entry(key).or_insert((key < loaded).then_some(0));
                        assert_eq!(version, *current, "{workload} on {loaded} keys");
                        *current = Some(version.map_or(0, |version| version + 1));
                    }
                }
            }
        }
    }

    #[test]
    fn update_touches_no_key_twice_at_its_full_size() {
        let mut all = accesses(Workload::Update, 500_000).take(240_000).flatten();
        assert!(all.all(|access| access.version == Some(0)));
    }

    #[test]
    fn skewed_puts_its_first_key_in_about_one_transaction_of_seven() {
        let all = accesses(Workload::Skewed, 500_000).take(10_000).flatten();
        let count = all.filter(|access| access.key == 0).count();
        assert!((1400..1620).contains(&count), "{count}");
    }
}
