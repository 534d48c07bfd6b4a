//! Compares the IFMA arithmetic with crrl's field, on values up to the bounds of each type.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const TIGHT_TOP_MAX: u64 = (7 << 46) - 1;
const LOOSE_TOP_MAX: u64 = (15 << 46) - 1;

/// Returns random limbs that are each zero, at their maximum or in between, and the numbers that
/// they represent.
fn drawn(rng: &mut StdRng, top_max: u64) -> (Loose, [Field; LANES]) {
    let kinds = rng.random_range(1..=3);
    let limbs: [[u64; LANES]; LIMBS] = std::array::from_fn(|at| {
        let max = if at == TOP { top_max } else { MASK };
        [(); LANES].map(|()| [max, 0, rng.random_range(0..=max)][rng.random_range(0..kinds)])
    });
    let numbers = std::array::from_fn(|lane| value(limbs.map(|limb| limb[lane])) * *R_INVERSE);
    (Loose(limbs.map(lanes)), numbers)
}

fn value(limbs: [u64; LIMBS]) -> Field {
    let radix = Field::from_u64(MASK + 1);
    limbs.iter().rev().fold(Field::ZERO, |sum, limb| sum * radix + Field::from_u64(*limb))
}

fn assert_within(number: &Loose, top_max: u64) {
    for (at, limb) in number.0.into_iter().enumerate() {
        assert!(each_lane(limb).iter().all(|it| *it <= if at == TOP { top_max } else { MASK }));
    }
}

fn assert_is(number: Tight, expected: impl Fn(usize) -> Field) {
    assert_within(&number.0, TIGHT_TOP_MAX);
    for (lane, number) in number.numbers().into_iter().enumerate() {
        assert_eq!(number.encode32(), expected(lane).encode32());
    }
}

fn compare(rng: &mut StdRng) {
    let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| drawn(rng, TIGHT_TOP_MAX));
    let (a, b, c) = (Tight(a), Tight(b), Tight(c));
    let (loose, w) = drawn(rng, LOOSE_TOP_MAX);
    let chosen: [bool; LANES] = rng.random();

    assert_is(a, |lane| x[lane]);
    assert_is(Tight::new(x), |lane| x[lane]);
    assert_is(a.times(&loose), |lane| x[lane] * w[lane]);
    assert_is(a.times(&b.minus(&c)), |lane| x[lane] * (y[lane] - z[lane]));
    assert_is(a.minus_tightly(&b), |lane| x[lane] - y[lane]);
    assert_is(a.minus_both(&b, &c), |lane| x[lane] - y[lane] - z[lane]);
    assert_is(a.negated_if(chosen), |lane| if chosen[lane] { -x[lane] } else { x[lane] });
    assert_within(&a.minus(&b), LOOSE_TOP_MAX);
}

#[test]
fn every_operation_agrees_and_keeps_its_bounds() {
    let rng = &mut StdRng::seed_from_u64(1);
    (0..10_000).for_each(|_| compare(rng));
}

#[test]
fn constants_are_what_they_are_called() {
    let power = |bits| (0..bits).fold(Field::ONE, |power, _| power.mul2());
    let actual = [value(P), value(BIAS), TWO_TO_208, R];
    let expected = [Field::ZERO, Field::ZERO, power(208), power(260)];
    assert_eq!(actual.map(Field::encode32), expected.map(Field::encode32));
    assert!(BIAS[..TOP].iter().all(|limb| *limb >= MASK) && BIAS[TOP] >= TIGHT_TOP_MAX);
}
