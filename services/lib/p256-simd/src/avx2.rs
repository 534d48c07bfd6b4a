//! Arithmetic modulo P-256's prime `p` on four numbers at once, with AVX2.
//!
//! A number is nine limbs of 29 bits, each in a 64-bit lane, because AVX2 multiplies 32 bits by 32.
//! The spare bits absorb carries, so a difference can be multiplied without being normalised first.
//! Two types track the bounds that rule out an overflow:
//!
//! | | Each of the lower limbs | The number |
//! |---|---|---|
//! | [`Tight`] | Below 2^29 | Below 1.5·2^256 |
//! | [`Loose`] | Below 2.5·2^30 | Below 5.5·2^256 |
//!
//! Signing uses this arithmetic, so no branch or address may depend on a number's value.

use std::{
    arch::x86_64::{
        __m256i as Limb, _mm256_add_epi64 as add, _mm256_and_si256 as and,
        _mm256_blendv_epi8 as blend, _mm256_cmpeq_epi64 as equal, _mm256_extract_epi64 as extract,
        _mm256_mul_epu32 as mul, _mm256_or_si256 as or, _mm256_set1_epi64x, _mm256_setr_epi64x,
        _mm256_slli_epi64 as left, _mm256_srli_epi64 as right, _mm256_sub_epi64 as sub,
    },
    sync::LazyLock,
};

use crrl::field::GFp256 as Field;

use crate::point::{Point, words};

pub(crate) const LANES: usize = 4;
const LIMBS: usize = 9;
const TOP: usize = LIMBS - 1;
const MASK: u64 = (1 << 29) - 1;

/// `p = 2^256 − 2^224 + 2^192 + 2^96 − 1`.
const P: [u64; LIMBS] = [MASK, MASK, MASK, 0x1ff, 0, 0, 1 << 18, 0x1fe0_0000, 0xff_ffff];
/// `2^256 − p`, which is the value of bit 256 modulo `p`.
const OVERFLOW: [u64; LIMBS] = [1, 0, 0, 0x1fff_fe00, MASK, MASK, 0x1ffb_ffff, 0x1f_ffff, 0];
/// `2p`, distributed so that each limb is at least that of any [`Tight`]. Adding it before a
/// subtraction keeps every limb from going negative.
const BIAS: [u64; LIMBS] = {
    let (mut bias, mut carry, mut limb) = ([0; LIMBS], 1, 0);
    while limb < TOP {
        carry += 2 * P[limb];
        bias[limb] = (carry & MASK) + MASK;
        (carry, limb) = (carry >> 29, limb + 1);
    }
    // The lower limbs have gained 1 + (2^232 − 1), which is one of the top limb.
    bias[TOP] = 2 * P[TOP] + carry - 1;
    bias
};

/// The Montgomery radix, 2^261.
const R: Field = Field::w64be(0x1f_ffff_ffdf, u64::MAX, 0xffff_ffe0_0000_0000, 0x20);
const TWO_TO_256: Field = Field::w64be(0xffff_fffe, u64::MAX, 0xffff_ffff_0000_0000, 1);
static R_INVERSE: LazyLock<Field> = LazyLock::new(|| Field::ONE / R);

/// Four numbers in Montgomery form, within the tighter of the module's two bounds.
#[derive(Clone, Copy)]
pub(crate) struct Tight(Loose);

/// Four numbers in Montgomery form, whose carries may not have been propagated.
#[derive(Clone, Copy)]
pub(crate) struct Loose([Limb; LIMBS]);

impl Tight {
    #[target_feature(enable = "avx2")]
    pub(crate) fn new(numbers: [Field; LANES]) -> Self {
        Self::from_words(numbers.map(|number| words(number * R)).each_ref())
    }

    /// Loads numbers that are already in Montgomery form.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn from_words(numbers: [&[u64; 4]; LANES]) -> Self {
        let word =
            |at: usize| lanes([numbers[0][at], numbers[1][at], numbers[2][at], numbers[3][at]]);
        Self::from_vectors([word(0), word(1), word(2), word(3)])
    }

    /// Loads the x and y of the entry at each lane's index. It reads every entry, so the indexes may
    /// be secret.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn select(entries: &[Point], indexes: [u64; LANES]) -> [Self; 2] {
        let (indexes, mut index) = (lanes(indexes), splat(0));
        let (mut x, mut y) = ([splat(0); 4], [splat(0); 4]);
        for entry in entries {
            let is_wanted = equal(indexes, index);
            for at in 0..4 {
                x[at] = or(x[at], and(splat(entry.x[at]), is_wanted));
                y[at] = or(y[at], and(splat(entry.y[at]), is_wanted));
            }
            index = add(index, splat(1));
        }
        [Self::from_vectors(x), Self::from_vectors(y)]
    }

    /// Splits four words into limbs. Each vector holds the same word of all four numbers.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn from_vectors([a, b, c, d]: [Limb; 4]) -> Self {
        let mask = splat(MASK);
        Self(Loose([
            and(a, mask),
            and(right::<29>(a), mask),
            and(or(right::<58>(a), left::<6>(b)), mask),
            and(right::<23>(b), mask),
            and(or(right::<52>(b), left::<12>(c)), mask),
            and(right::<17>(c), mask),
            and(or(right::<46>(c), left::<18>(d)), mask),
            and(right::<11>(d), mask),
            right::<40>(d),
        ]))
    }

    /// Converts the lanes back into ordinary field elements.
    #[target_feature(enable = "avx2")]
    pub(crate) fn numbers(&self) -> [Field; LANES] {
        let limbs = (self.0.0)
            .map(|it| [extract::<0>(it), extract::<1>(it), extract::<2>(it), extract::<3>(it)]);
        std::array::from_fn(|lane| {
            // Four limbs fit in 116 bits.
            let part = |first: usize, count: usize| {
                let limbs = limbs[first..][..count].iter().rev();
                limbs.fold(0, |sum: u128, limb| sum << 29 | limb[lane] as u128)
            };
            let (low, middle, top) = (part(0, 4), part(4, 4), part(TOP, 1));
            let (low, high) = (low | middle << 116, middle >> 12 | top << 104);
            let number =
                Field::from_w64le(low as u64, (low >> 64) as u64, high as u64, (high >> 64) as u64);
            let above =
                Field::select(&Field::ZERO, &TWO_TO_256, ((top >> 24) as u32).wrapping_neg());
            (number + above) * *R_INVERSE
        })
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn minus(&self, other: &Self) -> Loose {
        self.0.minus(other)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn minus_tightly(&self, other: &Self) -> Self {
        self.minus(other).tight()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn minus_both(&self, one: &Self, other: &Self) -> Self {
        self.minus(one).minus(other).tight()
    }

    /// Negates the chosen lanes.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn negated_if(&self, chosen: [bool; LANES]) -> Self {
        let mut masks = [0; LANES];
        for (mask, is_chosen) in masks.iter_mut().zip(chosen) {
            *mask = u64::from(is_chosen).wrapping_neg();
        }
        self.negated_where(masks)
    }

    /// Negates the lanes whose mask is all ones. The other masks must be zero.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(crate) fn negated_where(&self, masks: [u64; LANES]) -> Self {
        let (mut limbs, chosen) = (self.0.0, lanes(masks));
        for at in 0..LIMBS {
            limbs[at] = blend(limbs[at], sub(splat(BIAS[at]), limbs[at]), chosen);
        }
        Loose(limbs).tight()
    }

    /// Returns the Montgomery product. A column's sum stays below 9 · 2^29 · 2.5·2^30 + 2^59 <
    /// 2^64, and the result below 1.5 · 5.5 · 2^512 / R + p < 1.5·2^256.
    // If this is inlined, the compiler loses track of the operands' width and multiplies all 64
    // bits.
    #[inline(never)]
    #[target_feature(enable = "avx2")]
    pub(crate) fn times(&self, other: &Loose) -> Self {
        let (a, b, mask) = (&self.0.0, &other.0, splat(MASK));
        // The partial sums of the next nine limbs. Each step divides by 2^29.
        let mut sums = [splat(0); LIMBS];
        macro_rules! step {
            ($($i:literal)*) => {$(
                // This is written out, so that its speed does not depend on what is inlined.
                let ([s0, s1, s2, s3, s4, s5, s6, s7, s8], limb) = (sums, a[$i]);
                let (s0, s1) = (add(s0, mul(limb, b[0])), add(s1, mul(limb, b[1])));
                let (s2, s3) = (add(s2, mul(limb, b[2])), add(s3, mul(limb, b[3])));
                let (s4, s5) = (add(s4, mul(limb, b[4])), add(s5, mul(limb, b[5])));
                let (s6, s7) = (add(s6, mul(limb, b[6])), add(s7, mul(limb, b[7])));
                let s8 = add(s8, mul(limb, b[8]));
                // `p` is −1 modulo 2^96, so adding `q·p` clears the lowest limb, and adds
                // `q·(p + 1)` to the higher ones.
                let q = and(s0, mask);
                sums = [
                    add(s1, right::<29>(s0)),
                    s2,
                    add(s3, left::<9>(q)),
                    s4,
                    s5,
                    add(s6, left::<18>(q)),
                    add(s7, mul(q, splat(P[7]))),
                    add(s8, mul(q, splat(P[8]))),
                    splat(0),
                ];
            )*};
        }
        step!(0 1 2 3 4 5 6 7 8);
        carried(sums)
    }

    pub(crate) fn loose(&self) -> &Loose {
        &self.0
    }
}

impl Loose {
    /// Subtracts `other`. This is private because the bounds hold for at most two subtractions from
    /// a [`Tight`].
    #[inline]
    #[target_feature(enable = "avx2")]
    fn minus(&self, other: &Tight) -> Self {
        let mut limbs = self.0;
        for at in 0..LIMBS {
            limbs[at] = sub(add(limbs[at], splat(BIAS[at])), other.0.0[at]);
        }
        Self(limbs)
    }

    /// Reduces the numbers to the bounds of a [`Tight`].
    #[inline]
    #[target_feature(enable = "avx2")]
    fn tight(&self) -> Tight {
        let (mut limbs, above) = (self.0, right::<24>(self.0[TOP]));
        limbs[TOP] = and(limbs[TOP], splat(P[TOP]));
        for at in 0..LIMBS {
            limbs[at] = add(limbs[at], mul(above, splat(OVERFLOW[at])));
        }
        carried(limbs)
    }
}

/// Propagates the carries from each limb to the next.
#[inline]
#[target_feature(enable = "avx2")]
fn carried(mut limbs: [Limb; LIMBS]) -> Tight {
    for at in 0..TOP {
        limbs[at + 1] = add(limbs[at + 1], right::<29>(limbs[at]));
        limbs[at] = and(limbs[at], splat(MASK));
    }
    Tight(Loose(limbs))
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat(value: u64) -> Limb {
    _mm256_set1_epi64x(value as i64)
}

#[inline]
#[target_feature(enable = "avx2")]
fn lanes([a, b, c, d]: [u64; LANES]) -> Limb {
    _mm256_setr_epi64x(a as i64, b as i64, c as i64, d as i64)
}

#[cfg(test)]
mod tests;
