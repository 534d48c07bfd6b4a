//! Emulates the AVX-512 instructions in plain Rust, so that the arithmetic can be tested on any
//! processor.
//!
//! The signature crate's tests run the real instructions if the processor has them.

use std::array::from_fn;

/// The 52 bits that the multiply-add instructions take from each lane.
const MASK: u64 = (1 << 52) - 1;

#[allow(non_camel_case_types, reason = "it stands in for the standard library's")]
pub(super) type __m512i = Vector;
type Vector = [u64; 8];

pub(super) fn _mm512_set1_epi64(value: i64) -> Vector {
    [value.cast_unsigned(); 8]
}

#[allow(clippy::too_many_arguments, clippy::many_single_char_names, reason = "one for each lane")]
#[rustfmt::skip]
pub(super) fn _mm512_setr_epi64(a: i64, b: i64, c: i64, d: i64, e: i64, f: i64, g: i64, h: i64) -> Vector {
    [a, b, c, d, e, f, g, h].map(i64::cast_unsigned)
}

pub(super) fn _mm512_extracti64x4_epi64<const HALF: usize>(a: Vector) -> [u64; 4] {
    a.as_chunks().0[HALF]
}

pub(super) fn _mm256_extract_epi64<const LANE: usize>(a: [u64; 4]) -> i64 {
    a[LANE].cast_signed()
}

pub(super) fn _mm512_permutex2var_epi64(a: Vector, places: Vector, b: Vector) -> Vector {
    places.map(|place| [a, b].as_flattened()[place as usize % 16])
}

pub(super) fn _mm512_add_epi64(a: Vector, b: Vector) -> Vector {
    from_fn(|lane| a[lane].wrapping_add(b[lane]))
}

pub(super) fn _mm512_sub_epi64(a: Vector, b: Vector) -> Vector {
    from_fn(|lane| a[lane].wrapping_sub(b[lane]))
}

pub(super) fn _mm512_mask_sub_epi64(kept: Vector, chosen: u8, a: Vector, b: Vector) -> Vector {
    let difference = _mm512_sub_epi64(a, b);
    from_fn(|lane| if chosen >> lane & 1 == 1 { difference[lane] } else { kept[lane] })
}

pub(super) fn _mm512_and_si512(a: Vector, b: Vector) -> Vector {
    from_fn(|lane| a[lane] & b[lane])
}

pub(super) fn _mm512_or_si512(a: Vector, b: Vector) -> Vector {
    from_fn(|lane| a[lane] | b[lane])
}

pub(super) fn _mm512_slli_epi64<const BITS: u32>(a: Vector) -> Vector {
    a.map(|lane| lane << BITS)
}

pub(super) fn _mm512_srli_epi64<const BITS: u32>(a: Vector) -> Vector {
    a.map(|lane| lane >> BITS)
}

pub(super) fn _mm512_srai_epi64<const BITS: u32>(a: Vector) -> Vector {
    a.map(|lane| (lane.cast_signed() >> BITS).cast_unsigned())
}

pub(super) fn _mm512_madd52lo_epu64(sum: Vector, a: Vector, b: Vector) -> Vector {
    _mm512_add_epi64(sum, products(a, b).map(|product| product as u64 & MASK))
}

pub(super) fn _mm512_madd52hi_epu64(sum: Vector, a: Vector, b: Vector) -> Vector {
    _mm512_add_epi64(sum, products(a, b).map(|product| (product >> 52) as u64))
}

fn products(a: Vector, b: Vector) -> [u128; 8] {
    from_fn(|lane| u128::from(a[lane] & MASK) * u128::from(b[lane] & MASK))
}
