//! Verifies P-256 signatures in batches, with precomputed tables.
//!
//! A signature is valid if the x coordinate of `u1·G + u2·Q` is `r` modulo the order. With a
//! [`Table`] for `G` and one for `Q`, that point is a sum of 44 table entries and needs no
//! doubling. The entries are added in pairs, then those sums in pairs, and so on, in affine
//! coordinates. All additions in one round, across all signatures, share one inversion, so each
//! costs six multiplications.
//!
//! The affine formulas fail for two points with the same x, and a key's owner can cause that on
//! purpose. Such a signature gets no result here, and the caller falls back on aws-lc-rs.

mod point;
pub(crate) mod self_test;
pub(crate) mod sign;

use std::sync::{LazyLock, OnceLock};

use crrl::{field::GFp256 as Field, p256::Scalar};
use selvage_p256_simd::{self as lanes, Lanes};

use self::point::{Adder, Point};

/// The group's order, big-endian.
pub(crate) const ORDER: &[u8; 32] =
    b"\xff\xff\xff\xff\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff\
      \xbc\xe6\xfa\xad\xa7\x17\x9e\x84\xf3\xb9\xca\xc2\xfc\x63\x25\x51";

const GENERATOR: Point = Point {
    x: Field::w64be(0x6b17d1f2e12c4247, 0xf8bce6e563a440f2, 0x77037d812deb33a0, 0xf4a13945d898c296),
    y: Field::w64be(0x4fe342e2fe1a7f9b, 0x8ee7eb4a7c0f9e16, 0x2bce33576b315ece, 0xcbb6406837bf51f5),
};

/// The scalar bits that one table lookup covers. One more bit would double a table's size, and save
/// less than a tenth of the additions.
const WINDOW_BITS: usize = 12;
const WINDOWS: usize = 256_usize.div_ceil(WINDOW_BITS);
const ENTRIES_PER_WINDOW: usize = 1 << (WINDOW_BITS - 1);

/// An implementation of point addition.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic(&'static Method);

struct Method {
    /// The SIMD instruction set to use, or `None` for the portable code.
    lanes: Option<Lanes>,
    generator: OnceLock<Table>,
}

impl Arithmetic {
    /// Returns each implementation that this processor supports, fastest first.
    fn all() -> impl DoubleEndedIterator<Item = Self> {
        static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
            let kinds = Lanes::detect().map(Some).chain([None]);
            kinds.map(|lanes| Method { lanes, generator: OnceLock::new() }).collect()
        });
        METHODS.iter().map(Self)
    }

    /// Returns the batch size: large enough to make the inversions negligible, and small enough to
    /// stay in a core's cache.
    fn signatures_at_once(self) -> usize {
        self.0.lanes.map_or(64, |lanes| 16 * lanes.count())
    }

    fn fastest() -> Self {
        Self::all().next().expect("the portable code runs anywhere")
    }

    fn name(self) -> &'static str {
        self.0.lanes.map_or("portable code", Lanes::name)
    }
}

/// A parsed signature that awaits verification, with its key's table. Its scalars are in range.
pub(crate) struct Prepared<'t> {
    table: &'t Table,
    digest: Scalar,
    r: Scalar,
    s: Scalar,
}

impl<'t> Prepared<'t> {
    /// Takes `digest`, `r` and `s` as big-endian numbers of at most 32 bytes.
    pub(crate) fn new(table: &'t Table, digest: &[u8], r: &[u8], s: &[u8]) -> Self {
        let [digest, r, s] = [digest, r, s].map(|n| Scalar::decode_reduce(&little_endian(n)));
        Self { table, digest, r, s }
    }
}

/// Returns whether each signature is valid, or `None` if this method cannot decide. The tables must
/// have been built for `arithmetic`.
pub(crate) fn verify(arithmetic: Arithmetic, batch: &[Prepared<'_>]) -> Vec<Option<bool>> {
    let mut verdicts = Vec::with_capacity(batch.len());
    for batch in batch.chunks(arithmetic.signatures_at_once()) {
        // Build the generator's table lazily, because many processes never need it.
        let generator =
            arithmetic.0.generator.get_or_init(|| Table::of_point(arithmetic, GENERATOR));
        let sums = match arithmetic.0.lanes {
            None => point::sum_columns(&look_up(batch, generator, |it| &it.portable), batch.len()),
            Some(lanes) => {
                lanes.sum_columns(&look_up(batch, generator, |it| &it.in_lanes), batch.len())
            }
        };
        verdicts.extend(batch.iter().zip(sums).map(|(item, x)| {
            // A zero digest makes `u1` zero, which odd digits cannot represent.
            let x = x.filter(|_| item.digest.iszero() == 0)?;
            Some(Scalar::decode_reduce(&x.encode32()).equals(item.r) != 0)
        }));
    }
    verdicts
}

/// Returns a matrix with one column for each signature. A column lists, window by window, the table
/// entries that sum to the signature's point, each with a flag that says whether to subtract it.
fn look_up<'t, P>(
    batch: &[Prepared<'t>],
    generator: &'t Table,
    entries: impl Fn(&'t Table) -> &'t [P],
) -> Vec<(&'t P, bool)> {
    let mut inverses: Vec<_> = batch.iter().map(|item| item.s).collect();
    Scalar::batch_invert(&mut inverses);
    let pairs = || batch.iter().zip(&inverses);
    let generator = entries(generator);
    let u1 = pairs().map(|(item, inverse)| (generator, Digits::of(item.digest * inverse)));
    let u2 = pairs().map(|(item, inverse)| (entries(item.table), Digits::of(item.r * inverse)));
    let products: Vec<_> = u1.chain(u2).collect();

    let mut terms = Vec::with_capacity(WINDOWS * products.len());
    for window in 0..WINDOWS {
        terms.extend(products.iter().map(|(entries, digits)| {
            let (index, negative) = digits.get(window);
            (&entries[window * ENTRIES_PER_WINDOW + index], negative)
        }));
    }
    terms
}

/// The [`multiples`] of a key. Only the field that the chosen [`Arithmetic`] needs is filled.
#[derive(Default)]
pub(crate) struct Table {
    portable: Box<[Point]>,
    in_lanes: Box<[lanes::Point]>,
}

impl Table {
    pub(crate) const BYTES: usize = WINDOWS * ENTRIES_PER_WINDOW * size_of::<Point>();

    /// Builds the table of an uncompressed point. The caller must have checked that it is on the
    /// curve.
    pub(crate) fn of(arithmetic: Arithmetic, point: &[u8]) -> Self {
        let [x, y] = [&point[1..33], &point[33..]].map(|n| Field::decode_reduce(&little_endian(n)));
        Self::of_point(arithmetic, Point { x, y })
    }

    fn of_point(arithmetic: Arithmetic, point: Point) -> Self {
        let mut table = Self::default();
        match arithmetic.0.lanes {
            None => table.portable = multiples(point, |point| point),
            Some(lanes) => table.in_lanes = multiples(point, |Point { x, y }| lanes.point(x, y)),
        }
        table
    }
}

/// Returns, for each window `w`, the multiples `d·2^(12w)·P` of a point for every odd `d` below
/// `2^12`.
fn multiples<P>(mut power: Point, form: impl Fn(Point) -> P) -> Box<[P]> {
    let mut entries = Vec::with_capacity(WINDOWS * ENTRIES_PER_WINDOW);
    let (mut adder, mut window) = (Adder::default(), Vec::new());
    for _ in 0..WINDOWS {
        window.push(power);
        for _ in 1..WINDOW_BITS {
            // Adding 2^k to each odd multiple below 2^k gives those between 2^k and 2^(k+1).
            power = power.double();
            let known = window.len();
            window.extend_from_within(..);
            adder.add(&mut window[known..], &vec![power; known], |_| {
                unreachable!("small, distinct multiples of a point differ in x")
            });
        }
        power = power.double();
        entries.extend(window.drain(..).map(&form));
    }
    entries.into()
}

/// A scalar recoded as one odd, signed digit for each window. No digit is zero, so no term is the
/// point at infinity.
///
/// An odd `k` is the sum of `(2b + 1 − 2^12)·2^(12w)`, where the `b` are the ordinary digits of
/// `(k − 1) / 2 + 2^263`. An even scalar is the negative of an odd one, because the order is odd.
struct Digits {
    /// `k + 2^264` in little-endian order, padded so that the last window can be read as a `u32`.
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

    /// Returns the index of the window's digit among the odd numbers, and whether the digit is
    /// negative.
    #[inline]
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
