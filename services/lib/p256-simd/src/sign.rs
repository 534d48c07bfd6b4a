//! Makes ECDSA signatures in batches with AVX2, in constant time.
//!
//! No branch, address or division here depends on the key or on a nonce. `make constant-time` checks
//! that on the compiled code, and must pass after any change to this file or to what it calls.
//! There is no AVX-512 version, because Valgrind cannot run one.
//!
//! A nonce `k` is made odd by negating it if necessary, which does not change the x of `k·G`. It is
//! then the sum of 37 terms `d·2^(7w)`, where each digit `d` is odd and between −127 and 127, and the
//! top digit is between 1 and 15. So `k·G` is a sum of 37 table entries. The additions are affine,
//! and those of one round share an inversion.
//!
//! # Why no addition is exceptional
//!
//! An affine addition of `a·G` and `b·G` fails only if `a`, `b`, `a + b` or `a − b` is a multiple of
//! the order `n`.
//!
//! - The lower 36 terms are summed first. There, each of those four numbers is a signed sum of terms
//!   from different windows. It is not zero, because its lowest term has an odd digit and all others
//!   are divisible by a higher power of two. Its size is below `2^252`, which is less than `n`.
//! - The top term `b = d·2^252` is added last, and is below `n`. Here `a + b` is `k`, and `b − a` is
//!   between 0 and `(d + 1)·2^252`. That reaches `n` only if `d` is 15 and `k` is `30·2^252 − n`.
//!
//! That nonce and zero are replaced under a mask, and give no signature.

use std::sync::LazyLock;

use crrl::{
    field::GFp256 as Field,
    p256::{Point as Reference, Scalar},
};
use sha2::{Digest, Sha512};

use crate::{
    Instructions, Lanes, Point,
    avx2::{LANES, Tight},
    invert::invert_all,
    sum::avx2::{Points, add_with, multiply_runs},
};

/// The nonce bits that one lookup covers. A lookup reads every entry of its window, so one more bit
/// would cost more than the additions that it saves.
const WINDOW_BITS: usize = 7;
const WINDOWS: usize = 256_usize.div_ceil(WINDOW_BITS);
const ENTRIES_PER_WINDOW: usize = 1 << (WINDOW_BITS - 1);
/// Large enough to make the inversions cheap, and small enough to stay in a core's cache.
const SIGNATURES_AT_ONCE: usize = 96;
/// `30·2^252 − n`, the one odd nonce whose last addition would be a doubling.
const EXCEPTIONAL: Scalar =
    Scalar::w64be(0xe000_0000_ffff_ffff, 0, 0x4319_0552_58e8_617b, 0x0c46_353d_039c_daaf);
/// Separates the nonces' hash from any other use of the key.
const NONCE_TAG: &[u8] = b"selvage nonce";

/// For each window `w`, the multiples `d·2^(7w)·G` for every odd `d` below 128.
static TABLE: LazyLock<Vec<[Point; ENTRIES_PER_WINDOW]>> = LazyLock::new(|| {
    let mut power = Reference::BASE;
    let window = |_| {
        let (mut multiple, step) = (power, power.double());
        power = power.xdouble(WINDOW_BITS as u32);
        std::array::from_fn(|_| {
            let (x, y, _) = multiple.to_affine();
            multiple += step;
            Lanes(Instructions::Avx2).point(x, y)
        })
    };
    (0..WINDOWS).map(window).collect()
});

/// See [`crate::Signer::sign`].
#[inline(never)]
#[target_feature(enable = "avx2")]
pub(crate) fn sign(key: &[u8; 32], random: &[u8; 32], digests: &[[u8; 32]]) -> Vec<[u8; 64]> {
    let seeded = Sha512::new_with_prefix(NONCE_TAG).chain_update(key).chain_update(random);
    // Reducing 512 bits leaves no bias that could be measured.
    let nonce = |digest| Scalar::decode_reduce(&seeded.clone().chain_update(digest).finalize());
    let nonces = Vec::from_iter(digests.iter().map(nonce));
    sign_with(scalar(key), &nonces, digests)
}

#[target_feature(enable = "avx2")]
fn sign_with(key: Scalar, nonces: &[Scalar], digests: &[[u8; 32]]) -> Vec<[u8; 64]> {
    let (mut matrix, mut products) = (Vec::new(), Vec::new());
    let mut signatures = Vec::with_capacity(digests.len());
    for (nonces, digests) in
        nonces.chunks(SIGNATURES_AT_ONCE).zip(digests.chunks(SIGNATURES_AT_ONCE))
    {
        let digits = Vec::from_iter(nonces.iter().map(Digits::of));
        let xs = multiply_generator(&digits, &mut matrix, &mut products);
        let mut inverses = Vec::from_iter(digits.iter().map(|digits| digits.odd));
        invert_all(&mut inverses);
        for (((x, inverse), digits), digest) in xs.iter().zip(inverses).zip(digits).zip(digests) {
            let r = Scalar::decode_reduce(&x.encode32());
            let r = Scalar::select(&r, &Scalar::ZERO, digits.is_replaced);
            let s = (scalar(digest) + r * key) * inverse;
            // Twice `s` is odd exactly if it has wrapped around the order, which is if `s` is high.
            let s = Scalar::select(&s, &-s, is_odd(s.mul2()));
            let s = Scalar::select(&s, &Scalar::ZERO, r.iszero());
            let mut signature = [0; 64];
            signature[..32].copy_from_slice(&s.encode32());
            signature[32..].copy_from_slice(&r.encode32());
            signature.reverse();
            signatures.push(signature);
        }
    }
    signatures
}

/// Returns the x of `k·G` for each nonce, followed by values for any spare lanes.
#[target_feature(enable = "avx2")]
fn multiply_generator(
    nonces: &[Digits],
    matrix: &mut Vec<Points>,
    products: &mut Vec<Tight>,
) -> Vec<Field> {
    // The matrix has a row for each window, and a column for each four nonces.
    let width = nonces.len().div_ceil(LANES);
    matrix.clear();
    matrix.reserve(WINDOWS * width);
    for (window, entries) in TABLE.iter().enumerate() {
        for nonces in nonces.chunks(LANES) {
            // Spare lanes repeat the last nonce.
            let (mut indexes, mut signs) = ([0; LANES], [0; LANES]);
            for lane in 0..LANES {
                (indexes[lane], signs[lane]) = nonces[lane.min(nonces.len() - 1)].get(window);
            }
            let [x, y] = Tight::select(entries, indexes);
            matrix.push(Points { x, y: y.negated_where(signs) });
        }
    }

    let mut add = |sums: &mut [Points], addends: &[Points]| {
        let mut totals = multiply_runs(sums, addends, products);
        invert_all(&mut totals);
        add_with(sums, addends, products, totals);
    };
    let mut rows = WINDOWS - 1;
    let (lower, top) = matrix.split_at_mut(rows * width);
    while rows > 1 {
        let kept = rows.div_ceil(2);
        let (sums, addends) = lower[..rows * width].split_at_mut(kept * width);
        add(&mut sums[..addends.len()], addends);
        rows = kept;
    }
    add(&mut lower[..width], top);
    lower[..width].iter().flat_map(|sums| sums.x.numbers()).collect()
}

/// A nonce, recoded as one odd, signed digit for each window.
///
/// An odd `k` is the sum of `(2b + 1 − 2^7)·2^(7w)`, where the `b` are the ordinary digits of
/// `(k − 1) / 2 + 2^258`.
struct Digits {
    /// The number `k`. Negating a nonce negates `s`, which makes no difference once that is low.
    odd: Scalar,
    /// `k + 2^259` in little-endian order.
    bytes: [u8; 33],
    /// All ones if the nonce cannot be used, and these are the digits of 1 instead.
    is_replaced: u32,
}

impl Digits {
    fn of(nonce: &Scalar) -> Self {
        let odd = Scalar::select(&-nonce, nonce, is_odd(*nonce));
        let is_replaced = std::hint::black_box(odd.iszero() | odd.equals(EXCEPTIONAL));
        let (odd, mut bytes) = (Scalar::select(&odd, &Scalar::ONE, is_replaced), [0; 33]);
        bytes[..32].copy_from_slice(&odd.encode32());
        bytes[32] = 1 << (WINDOWS * WINDOW_BITS - 256);
        Self { odd, bytes, is_replaced }
    }

    /// Returns the index of the window's digit among the odd numbers, and all ones if the digit is
    /// negative.
    #[inline]
    fn get(&self, window: usize) -> (u64, u64) {
        let bit = 1 + window * WINDOW_BITS;
        let word = u16::from_le_bytes([self.bytes[bit / 8], self.bytes[bit / 8 + 1]]);
        let b = u64::from(word) >> (bit % 8);
        let negative = (b >> (WINDOW_BITS - 1) & 1).wrapping_sub(1);
        ((b ^ negative) & (ENTRIES_PER_WINDOW as u64 - 1), negative)
    }
}

/// Returns all ones if `n` is odd, and otherwise zero.
fn is_odd(n: Scalar) -> u32 {
    // If the compiler knows that a mask has only two values, it may branch on it.
    std::hint::black_box(u32::from(n.encode32()[0] & 1).wrapping_neg())
}

fn scalar(big_endian: &[u8; 32]) -> Scalar {
    let mut bytes = *big_endian;
    bytes.reverse();
    Scalar::decode_reduce(&bytes)
}

#[cfg(test)]
mod tests;
