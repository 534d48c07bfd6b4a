//! Arithmetic modulo P-256's prime `p` on eight numbers at once, with AVX-512 IFMA.
//!
//! A number is five limbs of 52 bits, each in a 64-bit lane. IFMA multiplies only the low 52 bits
//! of a lane, so every operation ends by propagating carries. Two types track the bounds that rule
//! out an overflow: a [`Tight`] is below 1.75·2^256, and a [`Loose`] below 3.75·2^256.

#![cfg_attr(test, allow(clippy::redundant_closure, reason = "they carry the target feature"))]

#[cfg(not(test))]
use std::arch::x86_64 as instructions;
use std::sync::LazyLock;

use crrl::field::GFp256 as Field;
use instructions::{
    __m512i as Limb, _mm256_extract_epi64 as extract, _mm512_add_epi64 as add,
    _mm512_and_si512 as and, _mm512_extracti64x4_epi64 as half, _mm512_madd52hi_epu64 as add_high,
    _mm512_madd52lo_epu64 as add_low, _mm512_mask_sub_epi64 as sub_where, _mm512_or_si512 as or,
    _mm512_permutex2var_epi64 as pick, _mm512_set1_epi64, _mm512_setr_epi64,
    _mm512_slli_epi64 as left, _mm512_srai_epi64 as signed_right, _mm512_srli_epi64 as right,
    _mm512_sub_epi64 as sub,
};

use crate::point::{TWO_TO_260 as R, words};

pub(crate) const LANES: usize = 8;
const LIMBS: usize = 5;
const TOP: usize = LIMBS - 1;
const MASK: u64 = (1 << 52) - 1;

/// `p = 2^256 − 2^224 + 2^192 + 2^96 − 1`.
const P: [u64; LIMBS] = [MASK, (1 << 44) - 1, 0, 1 << 36, (1 << 48) - (1 << 16)];
/// `2p`, distributed so that each limb is at least that of any [`Tight`]. Adding it before a
/// subtraction keeps every limb from going negative.
const BIAS: [u64; LIMBS] = [2 * P[0], 2 * P[1] + MASK + 1, MASK, 2 * P[3] + MASK, 2 * P[TOP] - 1];

const TWO_TO_208: Field = Field::w64be(1 << 16, 0, 0, 0);
static R_INVERSE: LazyLock<Field> = LazyLock::new(|| Field::ONE / R);

/// Eight numbers in Montgomery form, each below 1.75·2^256.
#[derive(Clone, Copy)]
pub(crate) struct Tight(Loose);

/// Eight numbers in Montgomery form, each below 3.75·2^256.
#[derive(Clone, Copy)]
pub(crate) struct Loose([Limb; LIMBS]);

impl Tight {
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn new(numbers: [Field; LANES]) -> Self {
        Self::from_words(numbers.map(|number| words(number * R)).each_ref())
    }

    /// Loads numbers that are already in Montgomery form.
    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn from_words(numbers: [&[u64; 4]; LANES]) -> Self {
        // Transpose the input. Each vector starts with two whole numbers, and after two rounds of
        // permutation it holds the same word of all eight.
        let pair = |at: usize| {
            let (&[a, b, c, d], &[e, f, g, h]) = (numbers[at], numbers[at + 1]);
            lanes([a, b, c, d, e, f, g, h])
        };
        let (early, late) =
            (lanes([0, 4, 8, 12, 1, 5, 9, 13]), lanes([2, 6, 10, 14, 3, 7, 11, 15]));
        let (low, high) = (lanes([0, 1, 2, 3, 8, 9, 10, 11]), lanes([4, 5, 6, 7, 12, 13, 14, 15]));
        let pairs = [pair(0), pair(2), pair(4), pair(6)];
        let (first, last) = (pick(pairs[0], early, pairs[1]), pick(pairs[2], early, pairs[3]));
        let (a, b) = (pick(first, low, last), pick(first, high, last));
        let (first, last) = (pick(pairs[0], late, pairs[1]), pick(pairs[2], late, pairs[3]));
        let (c, d, mask) = (pick(first, low, last), pick(first, high, last), splat(MASK));
        Self(Loose([
            and(a, mask),
            and(or(right::<52>(a), left::<12>(b)), mask),
            and(or(right::<40>(b), left::<24>(c)), mask),
            and(or(right::<28>(c), left::<36>(d)), mask),
            right::<16>(d),
        ]))
    }

    /// Converts the lanes back into ordinary field elements.
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn numbers(&self) -> [Field; LANES] {
        let limbs = self.0.0.map(|limb| each_lane(limb));
        std::array::from_fn(|lane| {
            let [a, b, c, d, top] = limbs.map(|limb| limb[lane]);
            let low = Field::from_w64le(a | b << 52, b >> 12 | c << 40, c >> 24 | d << 28, d >> 36);
            (low + Field::from_u64(top) * TWO_TO_208) * *R_INVERSE
        })
    }

    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn minus(&self, other: &Self) -> Loose {
        carried(difference(self.0.0, other))
    }

    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn minus_tightly(&self, other: &Self) -> Self {
        tight(difference(self.0.0, other))
    }

    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn minus_both(&self, one: &Self, other: &Self) -> Self {
        tight(difference(difference(self.0.0, one), other))
    }

    /// Negates the chosen lanes.
    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn negated_if(&self, chosen: [bool; LANES]) -> Self {
        let chosen = chosen.iter().rev().fold(0, |bits, it| bits << 1 | u8::from(*it));
        let mut limbs = self.0.0;
        for (limb, bias) in limbs.iter_mut().zip(BIAS) {
            *limb = sub_where(*limb, chosen, splat(bias), *limb);
        }
        tight(limbs)
    }

    /// Returns the Montgomery product. A column is the sum of fewer than twenty terms of 52 bits,
    /// and the result is below 1.75 · 3.75 · 2^512 / R + p < 1.75·2^256.
    #[inline]
    #[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
    pub(crate) fn times(&self, other: &Loose) -> Self {
        let mut sums = [splat(0); 2 * LIMBS];
        let mut add_product = |at: usize, a, b| {
            sums[at] = add_low(sums[at], a, b);
            sums[at + 1] = add_high(sums[at + 1], a, b);
        };
        for (i, a) in self.0.0.into_iter().enumerate() {
            for (j, b) in other.0.into_iter().enumerate() {
                add_product(i + j, a, b);
            }
        }
        // Let `q` be the low 52 bits of a column. `p` is −1 modulo 2^96, so adding `q·p` clears
        // those bits, and adds `q·(p + 1)` to the higher columns.
        for at in 0..LIMBS {
            let q = sums[at];
            sums[at + 1] = add(sums[at + 1], right::<52>(q));
            for (above, limb) in [(1, P[1] + 1), (3, P[3]), (TOP, P[TOP])] {
                sums[at + above] = add_low(sums[at + above], q, splat(limb));
                sums[at + above + 1] = add_high(sums[at + above + 1], q, splat(limb));
            }
        }
        let [.., a, b, c, d, e] = sums;
        Self(carried([a, b, c, d, e]))
    }

    pub(crate) fn loose(&self) -> &Loose {
        &self.0
    }
}

/// Subtracts `other` limb by limb, without propagating carries. No limb becomes negative.
#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn difference(mut limbs: [Limb; LIMBS], other: &Tight) -> [Limb; LIMBS] {
    for at in 0..LIMBS {
        limbs[at] = sub(add(limbs[at], splat(BIAS[at])), other.0.0[at]);
    }
    limbs
}

/// Reduces the numbers by replacing each 2^256 in the top limb with
/// `2^256 − p = 2^224 − 2^192 − 2^96 + 1`.
#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn tight([a, b, c, d, top]: [Limb; LIMBS]) -> Tight {
    let above = right::<48>(top);
    let top = add(and(top, splat((1 << 48) - 1)), left::<16>(above));
    Tight(carried([add(a, above), sub(b, left::<44>(above)), c, sub(d, left::<36>(above)), top]))
}

/// Propagates the carries. A single limb may be negative, but the whole number must not be.
#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn carried(mut limbs: [Limb; LIMBS]) -> Loose {
    for at in 0..TOP {
        limbs[at + 1] = add(limbs[at + 1], signed_right::<52>(limbs[at]));
        limbs[at] = and(limbs[at], splat(MASK));
    }
    Loose(limbs)
}

#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn splat(value: u64) -> Limb {
    _mm512_set1_epi64(value as i64)
}

#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn lanes(values: [u64; LANES]) -> Limb {
    let [a, b, c, d, e, f, g, h] = values;
    _mm512_setr_epi64(a as _, b as _, c as _, d as _, e as _, f as _, g as _, h as _)
}

#[inline]
#[cfg_attr(not(test), target_feature(enable = "avx512ifma"))]
fn each_lane(limb: Limb) -> [u64; LANES] {
    let [[a, b, c, d], [e, f, g, h]] = [half::<0>(limb), half::<1>(limb)]
        .map(|it| [extract::<0>(it), extract::<1>(it), extract::<2>(it), extract::<3>(it)]);
    [a, b, c, d, e, f, g, h].map(i64::cast_unsigned)
}

#[cfg(test)]
mod instructions;
#[cfg(test)]
mod tests;
