//! ECDSA on P-224, P-256, P-384 and P-521.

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

/// A point on one of the four curves.
#[derive(Clone, Debug)]
pub struct Key {
    curve: Curve,
    /// The group's order, big-endian. Its length is that of every scalar.
    order: Box<[u8]>,
}

#[derive(Clone, Debug)]
enum Curve {
    P224(p224::ecdsa::VerifyingKey),
    P256(ParsedPublicKey),
    P384(p384::ecdsa::VerifyingKey),
    P521(p521::ecdsa::VerifyingKey),
}

/// How a signature must be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Exact DER, with any `s`: for threshold rules and certificates.
    Exact,
    /// With `s` in the lower half of its range, and whatever follows it ignored: for MSP signers.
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

    /// Checks one signature, with no table. `digest` has 32 to 64 bytes.
    pub fn verify(&self, digest: &[u8], signature: &[u8], form: Form) -> bool {
        let Some((r, s)) = self.scalars(signature, form) else { return false };
        let padding = |digits: &[u8]| vec![0; self.order.len() - digits.len()];
        let fixed = [&padding(r), r, &padding(s), s].concat();
        match &self.curve {
            Curve::P224(key) => holds::<p224::ecdsa::Signature>(key, digest, &fixed),
            Curve::P384(key) => holds::<p384::ecdsa::Signature>(key, digest, &fixed),
            Curve::P521(key) => holds::<p521::ecdsa::Signature>(key, digest, &fixed),
            Curve::P256(key) => digest
                .get(..32)
                .and_then(|leftmost| Digest::import_less_safe(leftmost, &SHA256).ok())
                .is_some_and(|digest| key.verify_digest_sig(&digest, &fixed).is_ok()),
        }
    }

    /// The equivalent of `signature` whose `s` is low.
    pub fn with_low_s(&self, signature: &[u8]) -> Option<Vec<u8>> {
        let (r, s) = self.scalars(signature, Form::Exact)?;
        let s = if self.is_low(s) { s } else { &self.negate(s)[..self.order.len()] };
        Some(der::write(SEQUENCE, &[&der::write_unsigned(r), &der::write_unsigned(s)]))
    }

    /// The uncompressed point, if the curve is P-256.
    pub(crate) fn p256_point(&self) -> Option<&[u8]> {
        match &self.curve {
            Curve::P256(key) => Some(key.as_ref()),
            _ => None,
        }
    }

    /// Prepares a P-256 signature for [`p256::verify`]. `None` if it is malformed.
    pub(crate) fn claim<'t>(
        &self,
        table: &'t OnceLock<p256::Table>,
        arithmetic: p256::Arithmetic,
        digest: &[u8; 32],
        signature: &[u8],
        form: Form,
    ) -> Option<p256::Claim<'t>> {
        let (point, (r, s)) = (self.p256_point()?, self.scalars(signature, form)?);
        Some(p256::Claim::new(
            table.get_or_init(|| p256::Table::of(arithmetic, point)),
            digest,
            r,
            s,
        ))
    }

    /// The significant digits of `r` and `s`, each of which is positive and below the order.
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

    /// The order minus `scalar`, in as many leading bytes as the order has.
    fn negate(&self, scalar: &[u8]) -> [u8; 66] {
        let (mut difference, mut borrow) = ([0; 66], false);
        let mut digits = scalar.iter().rev().copied();
        for (out, digit) in difference.iter_mut().zip(&self.order).rev() {
            (*out, borrow) = digit.borrowing_sub(digits.next().unwrap_or(0), borrow);
        }
        difference
    }
}

fn holds<S>(key: &impl PrehashVerifier<S>, digest: &[u8], fixed: &[u8]) -> bool
where
    S: for<'a> TryFrom<&'a [u8]>,
{
    S::try_from(fixed).is_ok_and(|signature| key.verify_prehash(digest, &signature).is_ok())
}
