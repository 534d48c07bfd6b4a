//! Verifies Ed25519 and Ed25519ctx signatures by the rules of Go's standard library.
//!
//! The equation is cofactorless, `S` must be canonical, and `R` is compared as bytes. A key may
//! have small order or a non-canonical encoding.

use std::{
    iter,
    sync::{LazyLock, OnceLock},
};

use curve25519_dalek::{
    EdwardsPoint, Scalar, constants::ED25519_BASEPOINT_POINT, edwards::CompressedEdwardsY,
    traits::Identity,
};
use sha2::{Digest, Sha512};

/// RFC 8032's `dom2` for Fabric-X's context string. Every hash in the EDDSA scheme starts with it.
pub const CONTEXT_PREFIX: &[u8] = b"SigEd25519 no Ed25519 collisions\x00\x12Example_ed25519ctx";

static BASE_TABLE: LazyLock<Table> = LazyLock::new(|| Table::of(ED25519_BASEPOINT_POINT));

/// An Ed25519 public key.
#[derive(Clone, Debug)]
pub struct Key {
    bytes: CompressedEdwardsY,
    negated: EdwardsPoint,
}

impl Key {
    /// Reads a 32-byte key. Returns `None` if it is not a point on the curve.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes = CompressedEdwardsY::from_slice(bytes).ok()?;
        Some(Self { bytes, negated: -bytes.decompress()? })
    }

    /// Verifies a plain Ed25519 signature, as used on certificates and by MSP identities.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.equation(b"", message, signature).is_some_and(|equation| self.solves(&equation))
    }

    pub(crate) fn verify_in_context(&self, digest: &[u8], signature: &[u8]) -> bool {
        self.equation(CONTEXT_PREFIX, digest, signature).is_some_and(|e| self.solves(&e))
    }

    /// Parses an Ed25519ctx signature for [`verify`], and builds the key's table if necessary.
    /// Returns `None` if the signature is malformed.
    pub(crate) fn prepare<'t>(
        &self,
        table: &'t OnceLock<Table>,
        digest: &[u8],
        signature: &[u8],
    ) -> Option<Prepared<'t>> {
        let equation = self.equation(CONTEXT_PREFIX, digest, signature)?;
        Some(Prepared { table: table.get_or_init(|| Table::of(self.negated)), equation })
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.bytes.as_bytes()
    }

    fn equation(&self, prefix: &[u8], message: &[u8], signature: &[u8]) -> Option<Equation> {
        let (r, s) = signature.split_first_chunk()?;
        let s = Scalar::from_canonical_bytes(s.try_into().ok()?).into_option()?;
        let parts = [prefix, r, self.as_bytes(), message];
        let hash = parts.into_iter().fold(Sha512::new(), Digest::chain_update).finalize();
        Some(Equation { r: *r, s, k: Scalar::from_bytes_mod_order_wide(&hash.into()) })
    }

    fn solves(&self, Equation { r, s, k }: &Equation) -> bool {
        EdwardsPoint::vartime_double_scalar_mul_basepoint(k, &self.negated, s).compress().0 == *r
    }
}

/// The terms of the verification equation. A signature is valid if `r` encodes `s·B − k·A`.
struct Equation {
    r: [u8; 32],
    s: Scalar,
    k: Scalar,
}

/// A parsed signature that awaits verification, with the table of its negated key.
pub(crate) struct Prepared<'t> {
    table: &'t Table,
    equation: Equation,
}

/// Returns whether each signature is valid. The batch shares only the inversion that encodes the
/// points. The usual batch check with a random linear combination is cofactored, and so would
/// accept more than Go does.
pub(crate) fn verify(batch: &[Prepared<'_>]) -> Vec<bool> {
    if batch.is_empty() {
        return Vec::new();
    }
    let point = |Prepared { table, equation }: &Prepared<'_>| {
        BASE_TABLE.terms(&equation.s).chain(table.terms(&equation.k)).sum()
    };
    let points: Vec<EdwardsPoint> = batch.iter().map(point).collect();
    let encoded = EdwardsPoint::compress_batch_alloc(&points);
    encoded.iter().zip(batch).map(|(point, item)| point.0 == item.equation.r).collect()
}

/// For each byte `i` of a scalar, the multiples `d·256^i·P` of a point for every `d` below 256.
pub(crate) struct Table(Box<[EdwardsPoint]>);

impl Table {
    pub(crate) const BYTES: usize = 32 * 256 * size_of::<EdwardsPoint>();

    fn of(mut power: EdwardsPoint) -> Self {
        let mut entries = Vec::with_capacity(32 * 256);
        for _ in 0..32 {
            let multiples = iter::successors(Some(EdwardsPoint::identity()), |p| Some(p + power));
            entries.extend(multiples.take(256));
            power += entries[entries.len() - 1];
        }
        Self(entries.into())
    }

    fn terms(&self, scalar: &Scalar) -> impl Iterator<Item = &EdwardsPoint> {
        self.0.chunks(256).zip(scalar.to_bytes()).map(|(row, digit)| &row[usize::from(digit)])
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Signs with `secret`, even if it does not match `key`. Also returns the challenge `k`.
    fn sign(key: &Key, secret: Scalar, nonce: Scalar, digest: &[u8]) -> (Vec<u8>, Scalar) {
        let r = EdwardsPoint::mul_base(&nonce).compress().0;
        let k = key.equation(CONTEXT_PREFIX, digest, &[r, [0; 32]].concat()).unwrap().k;
        ([r, (nonce + k * secret).to_bytes()].concat(), k)
    }

    /// Verifies with and without the table, asserts that the results agree, and returns the result.
    fn verdict(key: &Key, table: &OnceLock<Table>, digest: &[u8], signature: &[u8]) -> bool {
        let alone = key.verify_in_context(digest, signature);
        assert_eq!(key.prepare(table, digest, signature).is_some_and(|c| verify(&[c])[0]), alone);
        alone
    }

    #[test]
    fn equation_is_cofactorless() {
        let rng = &mut StdRng::seed_from_u64(1);
        let secret = Scalar::from_bytes_mod_order(rng.random());
        let point = EdwardsPoint::mul_base(&secret) + EIGHT_TORSION[1];
        let (key, table) = (Key::from_bytes(&point.compress().0).unwrap(), OnceLock::new());
        let mut good = 0;
        for _ in 0..200 {
            let digest: [u8; 32] = rng.random();
            let nonce = Scalar::from_bytes_mod_order(rng.random());
            let (signature, k) = sign(&key, secret, nonce, &digest);
            let torsion_cancels = k.as_bytes()[0] % 8 == 0;
            assert_eq!(verdict(&key, &table, &digest, &signature), torsion_cancels);
            good += usize::from(torsion_cancels);
        }
        assert!((1..200).contains(&good));
    }

    #[test]
    fn key_may_be_small_and_not_canonical_but_r_and_s_must_be_canonical() {
        let identity = EdwardsPoint::identity().compress().0;
        let mut loose_identity = identity;
        loose_identity[31] |= 0x80;
        let mut order = (-Scalar::ONE).to_bytes();
        order[0] += 1;

        for key in [identity, loose_identity] {
            let (key, table) = (Key::from_bytes(&key).unwrap(), OnceLock::new());
            let holds = |signature: &[u8]| verdict(&key, &table, b"anything", signature);
            assert!(holds(&[identity, [0; 32]].concat()));
            assert!(!holds(&[loose_identity, [0; 32]].concat()));
            assert!(!holds(&[identity, order].concat()));
            assert!(!holds(&[&identity[..], &[0; 33]].concat()));
        }
    }
}
