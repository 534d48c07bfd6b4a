//! P-256 verification by table, in batches.
//!
//! A signature holds if the x of `u1·G + u2·Q` is `r` modulo the order. With a [`Table`] for `G` and
//! one for `Q`, that point is a sum of 44 entries and needs no doubling. The entries are added in
//! pairs, then the pairs in pairs, and so on, in affine coordinates. All additions of one level, over
//! all signatures, share one inversion, which leaves six multiplications for each. A level
//! too small to pay for an inversion is finished in projective coordinates, at ten for each.
//!
//! Both formulas fail for two points with the same x. A key's holder can arrange that, so such
//! a signature gets no verdict here and goes to the library.

mod point;

use std::sync::LazyLock;

use crrl::{field::GFp256 as Field, p256::Scalar};

use self::point::{Adder, Point, add_rows_to_first};

/// The group's order, big-endian.
pub(crate) const ORDER: &[u8; 32] =
    b"\xff\xff\xff\xff\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\
      \xbc\xe6\xfa\xad\xa7\x17\x9e\x84\xf3\xb9\xca\xc2\xfc\x63\x25\x51";

const GENERATOR: Point = Point {
    x: Field::w64be(0x6b17d1f2e12c4247, 0xf8bce6e563a440f2, 0x77037d812deb33a0, 0xf4a13945d898c296),
    y: Field::w64be(0x4fe342e2fe1a7f9b, 0x8ee7eb4a7c0f9e16, 0x2bce33576b315ece, 0xcbb6406837bf51f5),
};

/// One more bit doubles a table and saves under a tenth of the additions.
const WINDOW_BITS: usize = 12;
const WINDOWS: usize = 256_usize.div_ceil(WINDOW_BITS);
const ENTRIES_PER_WINDOW: usize = 1 << (WINDOW_BITS - 1);
/// Enough signatures to make the inversions negligible, and few enough to stay in a core's cache.
const SIGNATURES_AT_ONCE: usize = 128;
/// An affine addition saves four multiplications, and an inversion costs about two hundred.
const ADDITIONS_PER_INVERSION_MIN: usize = 48;

static GENERATOR_TABLE: LazyLock<Table> = LazyLock::new(|| Table::new(GENERATOR));

/// A signature whose scalars are in range, with its key's table.
pub(crate) struct Claim<'t> {
    table: &'t Table,
    digest: Scalar,
    r: Scalar,
    s: Scalar,
}

impl<'t> Claim<'t> {
    /// The numbers are big-endian, of at most 32 bytes.
    pub(crate) fn new(table: &'t Table, digest: &[u8], r: &[u8], s: &[u8]) -> Self {
        let [digest, r, s] = [digest, r, s].map(|n| Scalar::decode_reduce(&little_endian(n)));
        Self { table, digest, r, s }
    }
}

/// Whether each claim holds, or `None` for one that this method cannot decide.
pub(crate) fn verify(claims: &[Claim<'_>]) -> Vec<Option<bool>> {
    let mut verdicts = Vec::with_capacity(claims.len());
    let (mut terms, mut adder) = (Vec::new(), Adder::default());
    for claims in claims.chunks(SIGNATURES_AT_ONCE) {
        // A zero digest makes `u1` zero, which no odd digits add up to.
        let mut decidable: Vec<_> = claims.iter().map(|c| c.digest.iszero() == 0).collect();

        // `terms` is a matrix with a column for each claim.
        look_up(claims, &mut terms);
        let columns = claims.len();
        while is_worth_folding(terms.len() / columns, columns) {
            let kept = (terms.len() / columns).div_ceil(2) * columns;
            let (sums, addends) = terms.split_at_mut(kept);
            adder.add(&mut sums[..addends.len()], addends, |at| decidable[at % columns] = false);
            terms.truncate(kept);
        }
        if terms.len() > columns {
            add_rows_to_first(&mut terms, columns, |column| decidable[column] = false);
        }

        verdicts.extend(claims.iter().zip(&terms).zip(decidable).map(
            |((claim, sum), decidable)| {
                decidable.then(|| Scalar::decode_reduce(&sum.x.encode32()).equals(claim.r) != 0)
            },
        ));
    }
    verdicts
}

/// Whether adding half of the rows to the other half saves more than its inversion costs.
fn is_worth_folding(rows: usize, columns: usize) -> bool {
    rows / 2 * columns >= ADDITIONS_PER_INVERSION_MIN
}

/// Fills `terms` with the table entries that add up to each claim's point, window by window.
fn look_up(claims: &[Claim<'_>], terms: &mut Vec<Point>) {
    let mut inverses: Vec<_> = claims.iter().map(|claim| claim.s).collect();
    Scalar::batch_invert(&mut inverses);
    let pairs = || claims.iter().zip(&inverses);
    let u1 =
        pairs().map(|(claim, inverse)| (&*GENERATOR_TABLE, Digits::of(claim.digest * inverse)));
    let u2 = pairs().map(|(claim, inverse)| (claim.table, Digits::of(claim.r * inverse)));
    let products: Vec<_> = u1.chain(u2).collect();

    terms.clear();
    terms.reserve(WINDOWS * products.len());
    for window in 0..WINDOWS {
        terms.extend(products.iter().map(|(table, digits)| table.term(window, digits)));
    }
}

/// For each window `w`, the multiples `d·2^(12w)·P` of a point for every odd `d` below `2^12`.
pub(crate) struct Table(Box<[Point]>);

impl Table {
    pub(crate) const BYTES: usize = WINDOWS * ENTRIES_PER_WINDOW * size_of::<Point>();

    /// The table of an uncompressed point, which the caller has found to be on the curve.
    pub(crate) fn of(point: &[u8]) -> Self {
        let [x, y] = [&point[1..33], &point[33..]].map(|n| Field::decode_reduce(&little_endian(n)));
        Self::new(Point { x, y })
    }

    fn new(mut power: Point) -> Self {
        let mut entries = Vec::with_capacity(WINDOWS * ENTRIES_PER_WINDOW);
        let mut adder = Adder::default();
        for _ in 0..WINDOWS {
            let start = entries.len();
            entries.push(power);
            for _ in 1..WINDOW_BITS {
                // The odd multiples below 2^k, each plus 2^k, are those between 2^k and 2^(k+1).
                power = power.double();
                let end = entries.len();
                entries.extend_from_within(start..);
                adder.add(&mut entries[end..], &vec![power; end - start], |_| {
                    unreachable!("small, distinct multiples of a point differ in x")
                });
            }
            power = power.double();
        }
        Self(entries.into())
    }

    fn term(&self, window: usize, digits: &Digits) -> Point {
        let (index, negative) = digits.get(window);
        let Point { x, y } = self.0[window * ENTRIES_PER_WINDOW + index];
        // A branch on the sign would be mispredicted half of the time.
        Point { x, y: Field::select(&y, &-y, u32::from(negative).wrapping_neg()) }
    }
}

/// A scalar as one odd, signed digit for each window. No digit is zero, so no term is infinity.
///
/// An odd `k` is the sum of `(2b + 1 − 2^12)·2^(12w)`, where the `b` are the ordinary digits of
/// `(k − 1) / 2 + 2^263`. An even scalar is the negative of an odd one, as the order is odd.
struct Digits {
    /// `k + 2^264`, little-endian, and padding for the last read.
    bytes: [u8; 36],
    negated: bool,
}

impl Digits {
    fn of(scalar: Scalar) -> Self {
        let plain = scalar.encode32();
        let negated = plain[0] & 1 == 0;
        let mut bytes = [0; 36];
        bytes[..32].copy_from_slice(&if negated { (-scalar).encode32() } else { plain });
        bytes[WINDOWS * WINDOW_BITS / 8] |= 1 << (WINDOWS * WINDOW_BITS % 8);
        Self { bytes, negated }
    }

    /// The digit's index among the odd numbers, and whether it is negative.
    fn get(&self, window: usize) -> (usize, bool) {
        let bit = 1 + window * WINDOW_BITS;
        let word = u32::from_le_bytes(std::array::from_fn(|i| self.bytes[bit / 8 + i]));
        let b = (word >> (bit % 8)) as usize;
        let negative = b & ENTRIES_PER_WINDOW == 0;
        let index = (b ^ usize::from(negative).wrapping_neg()) % ENTRIES_PER_WINDOW;
        (index, negative != self.negated)
    }
}

fn little_endian(big_endian: &[u8]) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes[32 - big_endian.len()..].copy_from_slice(big_endian);
    bytes.reverse();
    bytes
}

#[cfg(test)]
mod tests;
