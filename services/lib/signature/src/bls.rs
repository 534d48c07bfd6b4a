//! Verifies BLS signatures on BN254, with keys in G2, signatures in G1, and gnark-crypto's
//! encodings.

use std::sync::LazyLock;

use ark_bn254::{Bn254, Fq, Fq2, G1Affine, G2Affine};
use ark_ec::{
    AffineRepr, CurveGroup,
    pairing::Pairing,
    short_weierstrass::{Affine, SWCurveConfig},
};
use ark_ff::{BigInteger, Field, PrimeField, Zero};
use sha2::{Digest, Sha256};

/// The domain separation tag, followed by its length.
const TAG: &[u8] = b"BLS\x03";
/// The size of one element of the base field.
const ELEMENT_BYTES: usize = 32;

/// A BLS public key, which is a point in G2.
#[derive(Clone, Debug)]
pub struct Key(G2Affine);

impl Key {
    /// Reads a compressed or uncompressed point. Trailing bytes are ignored.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let coordinate = |bytes: &[u8]| {
            let (imaginary, real) = bytes.split_at(ELEMENT_BYTES);
            Some(Fq2::new(element(real)?, element(imaginary)?))
        };
        point(bytes, 2 * ELEMENT_BYTES, coordinate).map(Self)
    }

    pub(crate) fn verify(&self, digest: &[u8], signature: &[u8]) -> bool {
        point(signature, ELEMENT_BYTES, element).is_some_and(|signature: G1Affine| {
            let (left, right) = ([signature, -hash(digest)], [G2Affine::generator(), self.0]);
            Bn254::multi_pairing(left, right).is_zero()
        })
    }
}

/// Reads a point whose coordinates each have `size` bytes. The first two bits select the encoding.
fn point<C: SWCurveConfig>(
    bytes: &[u8],
    size: usize,
    coordinate: impl Fn(&[u8]) -> Option<C::BaseField>,
) -> Option<Affine<C>> {
    let mut x = bytes.get(..size)?.to_vec();
    x[0] &= 0x3f;
    let x = coordinate(&x)?;
    let point = match bytes[0] >> 6 {
        0b00 => match coordinate(bytes.get(size..2 * size)?)? {
            y if x.is_zero() && y.is_zero() => Affine::identity(),
            y => Affine::new_unchecked(x, y),
        },
        0b01 => x.is_zero().then(Affine::identity)?,
        form => Affine::get_point_from_x_unchecked(x, form == 0b11)?,
    };
    (point.is_on_curve() && point.is_in_correct_subgroup_assuming_on_curve()).then_some(point)
}

/// Reads a big-endian field element. Returns `None` unless it is below the modulus.
fn element(bytes: &[u8]) -> Option<Fq> {
    Some(Fq::from_be_bytes_mod_order(bytes)).filter(|n| n.into_bigint().to_bytes_be() == bytes)
}

/// Implements RFC 9380's `hash_to_curve`, with `expand_message_xmd` over SHA-256.
fn hash(message: &[u8]) -> G1Affine {
    let sha256 = |parts: &[&[u8]]| -> [u8; 32] {
        parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into()
    };
    let seed = sha256(&[&[0; 64], message, &96_u16.to_be_bytes(), &[0], TAG]);
    let (mut uniform, mut block) = (Vec::new(), [0; 32]);
    for index in 1..=3 {
        let mixed: [u8; 32] = std::array::from_fn(|i| seed[i] ^ block[i]);
        block = sha256(&[&mixed, &[index], TAG]);
        uniform.extend(block);
    }
    let [a, b] =
        [&uniform[..48], &uniform[48..]].map(Fq::from_be_bytes_mod_order).map(map_to_curve);
    (a + b).into_affine()
}

/// Implements the Shallue-van de Woestijne map of RFC 9380, section 6.6.1, for `y² = x³ + 3` and
/// `Z = 1`.
fn map_to_curve(u: Fq) -> G1Affine {
    static CONSTANTS: LazyLock<[Fq; 3]> = LazyLock::new(|| {
        let root = Fq::from(-12).sqrt().expect("-12 is a square in this field");
        [-Fq::ONE / Fq::from(2), with_parity(root, false), Fq::from(-16) / Fq::from(3)]
    });
    let [c2, c3, c4] = *CONSTANTS;
    let scaled = u.square() * Fq::from(4);
    let (minus, plus) = (Fq::ONE - scaled, Fq::ONE + scaled);
    // This is the RFC's `inv0`, which maps zero to zero.
    let inverse = (minus * plus).inverse().unwrap_or_default();
    let offset = u * minus * inverse * c3;
    let candidates = [c2 - offset, c2 + offset, Fq::ONE + c4 * (plus.square() * inverse).square()];
    let on_curve = |x: Fq| {
        let y = (x.square() * x + Fq::from(3)).sqrt()?;
        Some(G1Affine::new_unchecked(x, with_parity(y, u.into_bigint().is_odd())))
    };
    candidates.into_iter().find_map(on_curve).expect("one of the three is always on the curve")
}

fn with_parity(n: Fq, odd: bool) -> Fq {
    if n.into_bigint().is_odd() == odd { n } else { -n }
}

#[cfg(test)]
mod tests {
    use ark_bn254::Fr;

    use super::*;

    fn plain(coordinates: &[Fq]) -> Vec<u8> {
        coordinates.iter().flat_map(|n| n.into_bigint().to_bytes_be()).collect()
    }

    fn plain_key(key: G2Affine) -> Vec<u8> {
        plain(&[key.x.c1, key.x.c0, key.y.c1, key.y.c0])
    }

    #[test]
    fn signature_holds_in_either_encoding_with_anything_after_it() {
        let secret = Fr::from(7);
        let key = Key::from_bytes(&plain_key((G2Affine::generator() * secret).into())).unwrap();
        let point = (hash(b"digest") * secret).into_affine();
        let compressed = |larger: bool| {
            let mut bytes = plain(&[point.x]);
            bytes[0] |= if larger { 0xc0 } else { 0x80 };
            bytes
        };
        let larger = point.y > -point.y;

        assert!(key.verify(b"digest", &plain(&[point.x, point.y, Fq::ONE])));
        assert!(key.verify(b"digest", &compressed(larger)));
        assert!(!key.verify(b"digest", &compressed(!larger)));
        assert!(!key.verify(b"digest", &plain(&[point.x])));
        assert!(!key.verify(b"other", &compressed(larger)));
    }

    #[test]
    fn infinity_is_a_key_that_only_infinity_signs_for() {
        let mut infinity = [0; 64];
        infinity[0] = 0x40;
        let key = Key::from_bytes(&infinity).unwrap();
        assert!(key.verify(b"digest", &infinity) && key.verify(b"digest", &[0; 64]));
        assert!(!key.verify(b"digest", &plain(&[Fq::ONE, Fq::from(2)])));
        infinity[63] = 1;
        assert!(Key::from_bytes(&infinity).is_none());
    }

    #[test]
    fn key_outside_the_subgroup_or_the_field_is_refused() {
        let on_curve = |x| G2Affine::get_point_from_x_unchecked(Fq2::from(x), false);
        assert!(Key::from_bytes(&plain_key((1..).find_map(on_curve).unwrap())).is_none());
        assert_eq!(element(&Fq::MODULUS.to_bytes_be()), None);
    }
}
