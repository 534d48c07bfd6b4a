//! Verifies ECDSA, EdDSA and BLS signatures in batches, and makes P-256 signatures in batches.
//!
//! The result decides a transaction's status, so each scheme accepts exactly what Fabric-X's Go
//! libraries accept, including their quirks. Only [`SigningKey`] handles a secret, and nothing else
//! runs in constant time.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod bls;
mod cache;
pub mod ecdsa;
pub mod ed25519;
mod p256;

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

pub use crate::p256::{
    self_test::{Mismatch, signing_kernel, verifying_kernel},
    sign::SigningKey,
};
use crate::{cache::Cache, ecdsa::Form};

/// One signature to verify.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    /// The signer's public key.
    pub key: Key<'a>,
    /// The digest that was signed.
    pub digest: [u8; 32],
    /// The signature, exactly as it was received.
    pub signature: &'a [u8],
}

/// A public key of any scheme.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// ECDSA, with signatures in the given form.
    Ecdsa(&'a ecdsa::Key, Form),
    /// Ed25519ctx, with Fabric-X's context string.
    Eddsa(&'a ed25519::Key),
    /// BLS on BN254.
    Bls(&'a bls::Key),
}

/// Verifies signatures, and caches precomputed tables that make frequently used keys several times
/// faster.
///
/// A table never changes a result. The default checker keeps no tables.
#[derive(Default)]
pub struct Checker {
    cache: Mutex<Cache<Tables>>,
    /// The code for P-256 keys that have a table. Without it, no such key gets one.
    arithmetic: Option<p256::Arithmetic>,
}

/// A key's cache entry. The first thread that needs the table builds it, outside the cache's lock.
#[derive(Default)]
struct Tables {
    p256: OnceLock<p256::Table>,
    ed25519: OnceLock<ed25519::Table>,
}

impl Checker {
    /// Returns a checker whose per-key tables take at most `table_bytes_max` in total.
    pub fn new(table_bytes_max: usize) -> Self {
        let arithmetic = (table_bytes_max > 0).then(p256::self_test::arithmetic).flatten();
        Self { arithmetic, ..Self::with_p256_library(table_bytes_max) }
    }

    /// Like [`Self::new`], but leaves every P-256 signature to aws-lc-rs.
    pub fn with_p256_library(table_bytes_max: usize) -> Self {
        let capacity = table_bytes_max / p256::Table::BYTES.max(ed25519::Table::BYTES);
        Self { cache: Mutex::new(Cache::new(capacity)), ..Self::default() }
    }

    /// Returns whether each signature is valid.
    pub fn verify(&self, checks: &[Check<'_>]) -> Vec<bool> {
        let tables = self.tables(checks);
        // For each scheme: the indexes in `checks`, and the signatures that are verified together.
        let (mut p256, mut ed25519) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
        for (index, Check { key, digest, signature }) in checks.iter().enumerate() {
            let Some(tables) = key.table_id().and_then(|id| tables.get(id)) else { continue };
            match *key {
                Key::Ecdsa(key, form) => {
                    let Some(arithmetic) = self.arithmetic else { continue };
                    let item = key.prepare(&tables.p256, arithmetic, digest, signature, form);
                    p256.extend(item.map(|item| (index, item)));
                }
                Key::Eddsa(key) => {
                    let item = key.prepare(&tables.ed25519, digest, signature);
                    ed25519.extend(item.map(|item| (index, item)));
                }
                Key::Bls(_) => {}
            }
        }

        let mut verdicts = vec![None; checks.len()];
        let by_table = self.arithmetic.map(|arithmetic| p256::verify(arithmetic, &p256.1));
        for (index, verdict) in p256.0.into_iter().zip(by_table.unwrap_or_default()) {
            verdicts[index] = verdict;
        }
        for (index, verdict) in ed25519.0.into_iter().zip(ed25519::verify(&ed25519.1)) {
            verdicts[index] = Some(verdict);
        }
        let rest = |(verdict, check): (Option<bool>, &Check<'_>)| {
            verdict.unwrap_or_else(|| check.verify_alone())
        };
        verdicts.into_iter().zip(checks).map(rest).collect()
    }

    /// Counts the keys' uses, and returns the tables of the keys that are in the cache.
    fn tables<'a>(&self, checks: &[Check<'a>]) -> HashMap<&'a [u8], Arc<Tables>> {
        let mut uses = HashMap::<_, u64>::default();
        let may_have = |key: &Key| self.arithmetic.is_some() || !matches!(key, Key::Ecdsa(..));
        for id in checks.iter().map(|check| check.key).filter(may_have).filter_map(Key::table_id) {
            *uses.entry(id).or_default() += 1;
        }
        let mut cache = self.cache.lock();
        uses.into_iter().filter_map(|(id, uses)| Some((id, cache.record(id, uses)?))).collect()
    }
}

impl Check<'_> {
    fn verify_alone(&self) -> bool {
        match self.key {
            Key::Ecdsa(key, form) => key.verify(&self.digest, self.signature, form),
            Key::Eddsa(key) => key.verify_in_context(&self.digest, self.signature),
            Key::Bls(key) => key.verify(&self.digest, self.signature),
        }
    }
}

impl<'a> Key<'a> {
    /// Returns the key's encoding for use as a cache key, if its scheme has tables. Keys of
    /// different schemes cannot collide, because their lengths differ.
    fn table_id(self) -> Option<&'a [u8]> {
        match self {
            Self::Ecdsa(key, _) => key.p256_point(),
            Self::Eddsa(key) => Some(key.as_bytes()),
            Self::Bls(_) => None,
        }
    }
}
