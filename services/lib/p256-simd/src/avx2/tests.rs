//! Compares the AVX2 arithmetic with crrl's field, on values up to the bounds of each type.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

/// Returns random limbs that are each zero, at their maximum or in between, and the numbers that
/// they represent.
#[target_feature(enable = "avx2")]
fn drawn(rng: &mut StdRng, max: u64, top_max: u64) -> (Loose, [Field; LANES]) {
    let kinds = rng.random_range(1..=3);
    let limbs: [[u64; LANES]; LIMBS] = std::array::from_fn(|at| {
        let max = if at == TOP { top_max } else { max };
        [(); LANES].map(|()| [max, 0, rng.random_range(0..=max)][rng.random_range(0..kinds)])
    });
    let numbers = std::array::from_fn(|lane| value(limbs.map(|limb| limb[lane])) * *R_INVERSE);
    (Loose(limbs.map(|limb| lanes(limb))), numbers)
}

fn value(limbs: [u64; LIMBS]) -> Field {
    let radix = Field::from_u64(MASK + 1);
    limbs.iter().rev().fold(Field::ZERO, |sum, limb| sum * radix + Field::from_u64(*limb))
}

#[target_feature(enable = "avx2")]
fn assert_within(number: &Loose, max: u64, top_max: u64) {
    for (at, it) in number.0.into_iter().enumerate() {
        let limbs = [extract::<0>(it), extract::<1>(it), extract::<2>(it), extract::<3>(it)];
        assert!(limbs.iter().all(|limb| *limb as u64 <= if at == TOP { top_max } else { max }));
    }
}

#[target_feature(enable = "avx2")]
fn assert_is(number: Tight, expected: impl Fn(usize) -> Field) {
    assert_within(&number.0, MASK, TIGHT_TOP_MAX);
    for (lane, number) in number.numbers().into_iter().enumerate() {
        assert_eq!(number.encode32(), expected(lane).encode32());
    }
}

const TIGHT_TOP_MAX: u64 = (3 << 23) - 1;
const LOOSE_MAX: u64 = (5 << 29) - 1;
const LOOSE_TOP_MAX: u64 = (11 << 23) - 5;

#[target_feature(enable = "avx2")]
fn compare(rng: &mut StdRng) {
    let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| drawn(rng, MASK, TIGHT_TOP_MAX));
    let (a, b, c) = (Tight(a), Tight(b), Tight(c));
    let (loose, w) = drawn(rng, LOOSE_MAX, LOOSE_TOP_MAX);
    let chosen: [bool; LANES] = rng.random();

    assert_is(a, |lane| x[lane]);
    assert_is(Tight::new(x), |lane| x[lane]);
    assert_is(loose.tight(), |lane| w[lane]);
    assert_is(a.times(&loose), |lane| x[lane] * w[lane]);
    assert_is(a.times(&b.minus(&c)), |lane| x[lane] * (y[lane] - z[lane]));
    assert_is(a.minus_both(&b, &c), |lane| x[lane] - y[lane] - z[lane]);
    assert_is(a.negated_if(chosen), |lane| if chosen[lane] { -x[lane] } else { x[lane] });
    assert_within(&a.minus(&b).minus(&c), LOOSE_MAX, LOOSE_TOP_MAX);
}

#[test]
fn every_operation_agrees_and_keeps_its_bounds() {
    if !crate::tests::has_avx2("the bounds of its arithmetic") {
        return;
    }
    let rng = &mut StdRng::seed_from_u64(1);
    #[allow(unsafe_code, reason = "AVX2 has just been detected")]
    (0..20_000).for_each(|_| unsafe { compare(rng) });
}

#[test]
fn constants_are_what_they_are_called() {
    let power = |bits| (0..bits).fold(Field::ONE, |power, _| power.mul2());
    let actual = [value(P), value(BIAS), value(OVERFLOW), TWO_TO_256, R];
    let expected = [Field::ZERO, Field::ZERO, power(256), power(256), power(261)];
    assert_eq!(actual.map(Field::encode32), expected.map(Field::encode32));
}
