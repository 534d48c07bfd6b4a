//! The stored form of a point, which both instruction sets load.

use crrl::field::GFp256 as Field;

/// The Montgomery radix `R` for IFMA. That for AVX2 is twice as large. A number `n` is stored as
/// `n·R`.
pub(crate) const TWO_TO_260: Field =
    Field::w64be(0xf_ffff_ffef, u64::MAX, 0xffff_fff0_0000_0000, 0x10);

/// An affine point, which fills one cache line. Use it only with the [`crate::Lanes`] that created it.
#[derive(Clone, Copy)]
#[repr(align(64))]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "nothing can sum it"))]
pub struct Point {
    pub(crate) x: [u64; 4],
    pub(crate) y: [u64; 4],
}

/// A point to add, and whether to subtract it instead.
pub type Term<'a> = (&'a Point, bool);

/// Returns `n` fully reduced, with the least significant word first.
pub(crate) fn words(n: Field) -> [u64; 4] {
    let bytes = n.encode32();
    std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
}
