//! Sums of P-256 points, eight at a time with AVX-512 IFMA or four with AVX2.
//!
//! It is a crate of its own because it has the workspace's only `unsafe`: the calls into code that
//! needs those instructions, once the processor has been seen to have them. Nothing here runs in
//! constant time.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(target_arch = "x86_64")]
mod sum;

use crrl::field::GFp256 as Field;

/// A number `n` is kept as `n·R`, in Montgomery's form. `R` is this for IFMA, and twice it for AVX2.
const TWO_TO_260: Field = Field::w64be(0xf_ffff_ffef, u64::MAX, 0xffff_fff0_0000_0000, 0x10);

/// Proof that this processor has the instructions for [`Lanes::sum_columns`].
#[derive(Clone, Copy, Debug)]
pub struct Lanes(Instructions);

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "none is detected"))]
enum Instructions {
    Ifma,
    Avx2,
}

/// An affine point, which fills one cache line. It suits only the [`Lanes`] that made it.
#[derive(Clone, Copy)]
#[repr(align(64))]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "nothing can sum it"))]
pub struct Point {
    x: [u64; 4],
    y: [u64; 4],
}

/// A point to add, and whether to subtract it instead.
pub type Term<'a> = (&'a Point, bool);

impl Lanes {
    /// Each kind that this processor has, the fastest first.
    pub fn detect() -> impl Iterator<Item = Self> {
        let kinds: [Option<Instructions>; 2] = cfg_select! {
            target_arch = "x86_64" => [
                is_x86_feature_detected!("avx512ifma").then_some(Instructions::Ifma),
                is_x86_feature_detected!("avx2").then_some(Instructions::Avx2),
            ],
            _ => [None; 2],
        };
        kinds.into_iter().flatten().map(Self)
    }

    /// How many points it adds side by side.
    pub fn count(self) -> usize {
        match self.0 {
            Instructions::Ifma => 8,
            Instructions::Avx2 => 4,
        }
    }

    /// The point `(x, y)`.
    pub fn point(self, x: Field, y: Field) -> Point {
        let r = match self.0 {
            Instructions::Ifma => TWO_TO_260,
            Instructions::Avx2 => TWO_TO_260.mul2(),
        };
        Point { x: words(x * r), y: words(y * r) }
    }

    /// The x of the sum of each column of a matrix, which is given row by row.
    ///
    /// The lower half of the rows is added to the upper half until one row is left. A column in
    /// which an addition meets two points with the same x gives `None`, and spoils no other.
    pub fn sum_columns(self, terms: &[Term<'_>], columns: usize) -> Vec<Option<Field>> {
        cfg_select! {
            target_arch = "x86_64" => {
                #[allow(unsafe_code, reason = "`self` names only instructions that were detected")]
                return match self.0 {
                    Instructions::Ifma => unsafe { sum::ifma::columns(terms, columns) },
                    Instructions::Avx2 => unsafe { sum::avx2::columns(terms, columns) },
                };
            }
            _ => unreachable!("no lanes were detected for {} terms in {columns}", terms.len()),
        }
    }
}

/// `n`, fully reduced, with the least significant word first.
fn words(n: Field) -> [u64; 4] {
    let bytes = n.encode32();
    std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
}
