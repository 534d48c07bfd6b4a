//! Ed25519 and Ed25519ctx, by the rules of Go's standard library.
//!
//! The equation is cofactorless, `S` must be canonical and `R` is compared as bytes. A key may have
//! small order or a non-canonical encoding.

use std::{
    iter,
    sync::{LazyLock, OnceLock},
};

use curve25519_dalek::{
    EdwardsPoint, Scalar, constants::ED25519_BASEPOINT_POINT, edwards::CompressedEdwardsY,
    traits::Identity,
};
use sha2::{Digest, Sha512};

/// RFC 8032's `dom2` for Fabric-X's context string, which starts every hash in the EDDSA scheme.
pub const CONTEXT_PREFIX: &[u8] = b"SigEd25519 no Ed25519 collisions\x00\x12Example_ed25519ctx";

static BASE_TABLE: LazyLock<Table> = LazyLock::new(|| Table::of(ED25519_BASEPOINT_POINT));

/// A point on the curve.
#[derive(Clone, Debug)]
pub struct Key {
    bytes: CompressedEdwardsY,
    negated: EdwardsPoint,
}

impl Key {
    /// Reads a key's 32 bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes = CompressedEdwardsY::from_slice(bytes).ok()?;
        Some(Self { bytes, negated: -bytes.decompress()? })
    }

    /// Checks a plain Ed25519 signature, as certificates and their holders make.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.equation(b"", message, signature).is_some_and(|equation| self.solves(&equation))
    }

    pub(crate) fn verify_in_context(&self, digest: &[u8], signature: &[u8]) -> bool {
        self.equation(CONTEXT_PREFIX, digest, signature).is_some_and(|e| self.solves(&e))
    }

    /// Prepares a signature in Fabric-X's context for [`verify`]. `None` if it is malformed.
    pub(crate) fn claim<'t>(
        &self,
        table: &'t OnceLock<Table>,
        digest: &[u8],
        signature: &[u8],
    ) -> Option<Claim<'t>> {
        let equation = self.equation(CONTEXT_PREFIX, digest, signature)?;
        Some(Claim { table: table.get_or_init(|| Table::of(self.negated)), equation })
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

/// `r` should be the encoding of `s·B − k·A`.
struct Equation {
    r: [u8; 32],
    s: Scalar,
    k: Scalar,
}

/// A well-formed signature, with the table of its negated key.
pub(crate) struct Claim<'t> {
    table: &'t Table,
    equation: Equation,
}

/// Whether each claim holds. They share only the inversion that encodes their points: a random
/// linear combination would be cofactored, and so accept more than Go does.
pub(crate) fn verify(claims: &[Claim<'_>]) -> Vec<bool> {
    if claims.is_empty() {
        return Vec::new();
    }
    let point = |Claim { table, equation }: &Claim<'_>| {
        BASE_TABLE.terms(&equation.s).chain(table.terms(&equation.k)).sum()
    };
    let points: Vec<EdwardsPoint> = claims.iter().map(point).collect();
    let encoded = EdwardsPoint::compress_batch_alloc(&points);
    encoded.iter().zip(claims).map(|(point, claim)| point.0 == claim.equation.r).collect()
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

    /// Signs as the holder of `secret`, whatever `key` is. Also gives the challenge.
    fn sign(key: &Key, secret: Scalar, nonce: Scalar, digest: &[u8]) -> (Vec<u8>, Scalar) {
        let r = EdwardsPoint::mul_base(&nonce).compress().0;
        let k = key.equation(CONTEXT_PREFIX, digest, &[r, [0; 32]].concat()).unwrap().k;
        ([r, (nonce + k * secret).to_bytes()].concat(), k)
    }

    /// The verdict, which is the same with the table and without.
    fn verdict(key: &Key, table: &OnceLock<Table>, digest: &[u8], signature: &[u8]) -> bool {
        let alone = key.verify_in_context(digest, signature);
        assert_eq!(key.claim(table, digest, signature).is_some_and(|c| verify(&[c])[0]), alone);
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
