//! P-256 verification by table, in batches.
//!
//! A signature holds if the x of `u1·G + u2·Q` is `r` modulo the order. With a [`Table`] for `G` and
//! one for `Q`, that point is a sum of 44 entries and needs no doubling. The entries are added in
//! pairs, then the pairs in pairs, and so on, in affine coordinates. All additions of one level, over
//! all signatures, share one inversion, which leaves six multiplications for each.
//!
//! The formulas fail for two points with the same x. A key's holder can arrange that, so such
//! a signature gets no verdict here and goes to the library.

mod point;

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

/// One more bit doubles a table and saves under a tenth of the additions.
const WINDOW_BITS: usize = 12;
const WINDOWS: usize = 256_usize.div_ceil(WINDOW_BITS);
const ENTRIES_PER_WINDOW: usize = 1 << (WINDOW_BITS - 1);

/// One way to add points. The default is the fastest that this processor has.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic(&'static Method);

struct Method {
    /// Without them, the portable code adds.
    lanes: Option<Lanes>,
    generator: OnceLock<Table>,
}

impl Arithmetic {
    /// Each that this processor has, the fastest first.
    fn all() -> impl DoubleEndedIterator<Item = Self> {
        static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
            let kinds = Lanes::detect().map(Some).chain([None]);
            kinds.map(|lanes| Method { lanes, generator: OnceLock::new() }).collect()
        });
        METHODS.iter().map(Self)
    }

    /// Enough to make the inversions negligible, and few enough to stay in a core's cache.
    fn signatures_at_once(self) -> usize {
        self.0.lanes.map_or(64, |lanes| 16 * lanes.count())
    }
}

impl Default for Arithmetic {
    fn default() -> Self {
        Self::all().next().expect("the portable code runs anywhere")
    }
}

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

/// Whether each claim holds, or `None` for one that this method cannot decide. The claims' tables
/// must have been built for `arithmetic`.
pub(crate) fn verify(arithmetic: Arithmetic, claims: &[Claim<'_>]) -> Vec<Option<bool>> {
    let mut verdicts = Vec::with_capacity(claims.len());
    for claims in claims.chunks(arithmetic.signatures_at_once()) {
        // Not before there is a claim: many a process never has one.
        let generator =
            arithmetic.0.generator.get_or_init(|| Table::of_point(arithmetic, GENERATOR));
        let sums = match arithmetic.0.lanes {
            None => {
                point::sum_columns(&look_up(claims, generator, |it| &it.portable), claims.len())
            }
            Some(lanes) => {
                lanes.sum_columns(&look_up(claims, generator, |it| &it.in_lanes), claims.len())
            }
        };
        verdicts.extend(claims.iter().zip(sums).map(|(claim, x)| {
            // A zero digest makes `u1` zero, which no odd digits add up to.
            let x = x.filter(|_| claim.digest.iszero() == 0)?;
            Some(Scalar::decode_reduce(&x.encode32()).equals(claim.r) != 0)
        }));
    }
    verdicts
}

/// A matrix with a column for each claim: the table entries that add up to its point, window by
/// window, each with whether it is to be subtracted.
fn look_up<'t, P>(
    claims: &[Claim<'t>],
    generator: &'t Table,
    entries: impl Fn(&'t Table) -> &'t [P],
) -> Vec<(&'t P, bool)> {
    let mut inverses: Vec<_> = claims.iter().map(|claim| claim.s).collect();
    Scalar::batch_invert(&mut inverses);
    let pairs = || claims.iter().zip(&inverses);
    let generator = entries(generator);
    let u1 = pairs().map(|(claim, inverse)| (generator, Digits::of(claim.digest * inverse)));
    let u2 = pairs().map(|(claim, inverse)| (entries(claim.table), Digits::of(claim.r * inverse)));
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

/// The [`multiples`] of a key, in the form that one [`Arithmetic`] needs. The other stays empty.
#[derive(Default)]
pub(crate) struct Table {
    portable: Box<[Point]>,
    in_lanes: Box<[lanes::Point]>,
}

impl Table {
    pub(crate) const BYTES: usize = WINDOWS * ENTRIES_PER_WINDOW * size_of::<Point>();

    /// The table of an uncompressed point, which the caller has found to be on the curve.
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

/// For each window `w`, the multiples `d·2^(12w)·P` of a point for every odd `d` below `2^12`.
fn multiples<P>(mut power: Point, form: impl Fn(Point) -> P) -> Box<[P]> {
    let mut entries = Vec::with_capacity(WINDOWS * ENTRIES_PER_WINDOW);
    let (mut adder, mut window) = (Adder::default(), Vec::new());
    for _ in 0..WINDOWS {
        window.push(power);
        for _ in 1..WINDOW_BITS {
            // The odd multiples below 2^k, each plus 2^k, are those between 2^k and 2^(k+1).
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
