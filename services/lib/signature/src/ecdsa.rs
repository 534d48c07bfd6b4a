//! Verifies ECDSA signatures on P-224, P-256, P-384 and P-521.

use std::sync::OnceLock;

use aws_lc_rs::{
    digest::{Digest, SHA256},
    signature::{ECDSA_P256_SHA256_FIXED, ParsedPublicKey},
};
use p384::{ecdsa::signature::hazmat::PrehashVerifier, elliptic_curve::Curve as _};
use selvage_encoding::der::{self, BIT_STRING, OID, SEQUENCE};

use crate::p256;

const EC_PUBLIC_KEY: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
const P224: &[u8] = b"\x2b\x81\x04\x00\x21";
const P256: &[u8] = b"\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x2b\x81\x04\x00\x22";
const P521: &[u8] = b"\x2b\x81\x04\x00\x23";

/// An ECDSA public key on one of the four curves.
#[derive(Clone, Debug)]
pub struct Key {
    curve: Curve,
    /// The group's order, big-endian. Every scalar has the same length.
    order: Box<[u8]>,
}

#[derive(Clone, Debug)]
enum Curve {
    P224(p224::ecdsa::VerifyingKey),
    P256(ParsedPublicKey),
    P384(p384::ecdsa::VerifyingKey),
    P521(p521::ecdsa::VerifyingKey),
}

/// The encoding rules that a signature must meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Strict DER with any `s`. Threshold rules and certificates use this.
    Exact,
    /// `s` must be in the lower half of its range, and trailing bytes are ignored. MSP signers use
    /// this.
    LowS,
}

impl Key {
    /// Reads a SubjectPublicKeyInfo with a named curve and an uncompressed point.
    pub fn from_spki(mut spki: &[u8]) -> Option<Self> {
        let mut fields = der::read(SEQUENCE, &mut spki).filter(|_| spki.is_empty())?;
        let mut algorithm = der::read(SEQUENCE, &mut fields)?;
        der::read(OID, &mut algorithm).filter(|oid| *oid == EC_PUBLIC_KEY)?;
        let point = der::read(BIT_STRING, &mut fields)?.strip_prefix(&[0])?;
        if point.first() != Some(&4) {
            return None;
        }
        let (curve, order) = match der::read(OID, &mut algorithm)? {
            P224 => (
                Curve::P224(p224::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?),
                p224::NistP224::ORDER.to_be_bytes().to_vec(),
            ),
            P256 => (
                Curve::P256(ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point).ok()?),
                p256::ORDER.to_vec(),
            ),
            P384 => (
                Curve::P384(p384::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?),
                p384::NistP384::ORDER.to_be_bytes().to_vec(),
            ),
            P521 => (
                Curve::P521(p521::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?),
                p521::NistP521::ORDER.to_be_bytes().to_vec(),
            ),
            _ => return None,
        };
        Some(Self { curve, order: order[order.len() - point.len() / 2..].into() })
    }

    /// Verifies one signature without a precomputed table. `digest` has 32 to 64 bytes.
    pub fn verify(&self, digest: &[u8], signature: &[u8], form: Form) -> bool {
        let Some((r, s)) = self.scalars(signature, form) else { return false };
        let padding = |digits: &[u8]| vec![0; self.order.len() - digits.len()];
        let fixed = [&padding(r), r, &padding(s), s].concat();
        match &self.curve {
            Curve::P224(key) => verify_prehash::<p224::ecdsa::Signature>(key, digest, &fixed),
            Curve::P384(key) => verify_prehash::<p384::ecdsa::Signature>(key, digest, &fixed),
            Curve::P521(key) => verify_prehash::<p521::ecdsa::Signature>(key, digest, &fixed),
            Curve::P256(key) => digest
                .get(..32)
                .and_then(|leftmost| Digest::import_less_safe(leftmost, &SHA256).ok())
                .is_some_and(|digest| key.verify_digest_sig(&digest, &fixed).is_ok()),
        }
    }

    /// Returns the equivalent signature that has a low `s`, or `None` if `signature` is malformed.
    pub fn with_low_s(&self, signature: &[u8]) -> Option<Vec<u8>> {
        let (r, s) = self.scalars(signature, Form::Exact)?;
        let s = if self.is_low(s) { s } else { &self.negate(s)[..self.order.len()] };
        Some(der::write(SEQUENCE, &[&der::write_unsigned(r), &der::write_unsigned(s)]))
    }

    /// Returns the uncompressed point, if the curve is P-256.
    pub(crate) fn p256_point(&self) -> Option<&[u8]> {
        match &self.curve {
            Curve::P256(key) => Some(key.as_ref()),
            _ => None,
        }
    }

    /// Parses a P-256 signature for [`p256::verify`], and builds the key's table if necessary.
    /// Returns `None` if the signature is malformed.
    pub(crate) fn prepare<'t>(
        &self,
        table: &'t OnceLock<p256::Table>,
        arithmetic: p256::Arithmetic,
        digest: &[u8; 32],
        signature: &[u8],
        form: Form,
    ) -> Option<p256::Prepared<'t>> {
        let (point, (r, s)) = (self.p256_point()?, self.scalars(signature, form)?);
        let table = table.get_or_init(|| p256::Table::of(arithmetic, point));
        Some(p256::Prepared::new(table, digest, r, s))
    }

    /// Parses `r` and `s`, and returns their significant bytes. Each must be positive and below the
    /// order.
    fn scalars<'s>(&self, mut signature: &'s [u8], form: Form) -> Option<(&'s [u8], &'s [u8])> {
        let mut fields = der::read(SEQUENCE, &mut signature)?;
        let mut scalar = || {
            der::read_positive(&mut fields)
                .filter(|digits| (digits.len(), *digits) < (self.order.len(), &self.order))
        };
        let (r, s) = (scalar()?, scalar()?);
        let in_form = match form {
            Form::Exact => fields.is_empty() && signature.is_empty(),
            Form::LowS => self.is_low(s),
        };
        in_form.then_some((r, s))
    }

    fn is_low(&self, s: &[u8]) -> bool {
        let negated = &self.negate(s)[..self.order.len()];
        let (leading, rest) = negated.split_at(negated.len() - s.len());
        leading.iter().any(|digit| *digit != 0) || s < rest
    }

    /// Returns the order minus `scalar`. The result occupies the array's first `order.len()` bytes.
    fn negate(&self, scalar: &[u8]) -> [u8; 66] {
        let (mut difference, mut borrow) = ([0; 66], false);
        let mut digits = scalar.iter().rev().copied();
        for (out, digit) in difference.iter_mut().zip(&self.order).rev() {
            (*out, borrow) = digit.borrowing_sub(digits.next().unwrap_or(0), borrow);
        }
        difference
    }
}

fn verify_prehash<S>(key: &impl PrehashVerifier<S>, digest: &[u8], fixed: &[u8]) -> bool
where
    S: for<'a> TryFrom<&'a [u8]>,
{
    S::try_from(fixed).is_ok_and(|signature| key.verify_prehash(digest, &signature).is_ok())
}
