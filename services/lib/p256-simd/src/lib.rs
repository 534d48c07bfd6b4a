//! Sums P-256 points, eight at a time with AVX-512 IFMA or four at a time with AVX2, and makes
//! ECDSA signatures with AVX2.
//!
//! This is a separate crate because it has the workspace's only `unsafe` code: the calls to
//! functions that need those instructions, made after detecting that the processor has them, and
//! the marks for Valgrind. Only [`Signer`] runs in constant time.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(target_arch = "x86_64")]
mod invert;
mod memcheck;
mod point;
#[cfg(target_arch = "x86_64")]
mod sign;
#[cfg(target_arch = "x86_64")]
mod sum;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use crrl::field::GFp256 as Field;

use self::point::{TWO_TO_260, words};
pub use self::{
    memcheck::mark_public,
    point::{Point, Term},
};

/// A SIMD instruction set that this processor has been found to support.
#[derive(Clone, Copy, Debug)]
pub struct Lanes(Instructions);

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "none is detected"))]
enum Instructions {
    Ifma,
    Avx2,
}

impl Lanes {
    /// The names of all instruction sets that have code here, fastest first.
    pub const NAMES: [&str; 2] = ["AVX-512 IFMA", "AVX2"];

    /// Returns each supported instruction set, fastest first.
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

    /// Returns this instruction set's name.
    pub fn name(self) -> &'static str {
        Self::NAMES[self.0 as usize]
    }

    /// Returns how many points this instruction set adds in parallel.
    pub fn count(self) -> usize {
        match self.0 {
            Instructions::Ifma => 8,
            Instructions::Avx2 => 4,
        }
    }

    /// Converts the point `(x, y)` into this instruction set's representation.
    pub fn point(self, x: Field, y: Field) -> Point {
        let r = match self.0 {
            Instructions::Ifma => TWO_TO_260,
            Instructions::Avx2 => TWO_TO_260.mul2(),
        };
        Point { x: words(x * r), y: words(y * r) }
    }

    /// Sums each column of a matrix of points, given row by row, and returns the sums' x
    /// coordinates.
    ///
    /// The lower half of the rows is added to the upper half until one row is left. If an addition
    /// in a column meets two points with the same x, that column gives `None`. Other columns are
    /// not affected.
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

/// The code that signs in constant time, on a processor that has been found to support it.
#[derive(Clone, Copy, Debug)]
pub struct Signer(());

impl Signer {
    /// The name of the instruction set that it needs.
    pub const NAME: &str = Lanes::NAMES[Instructions::Avx2 as usize];

    /// Returns the signer, if the processor has AVX2.
    pub fn detect() -> Option<Self> {
        Lanes::detect().any(|lanes| matches!(lanes.0, Instructions::Avx2)).then_some(Self(()))
    }

    /// Returns `r` and a low `s` for each digest. All numbers are big-endian. If `s` is zero, the
    /// digest must be signed again.
    ///
    /// Each nonce is a hash of `key`, `random` and its digest, so two digests get different nonces
    /// even if `random` repeats. Call [`mark_public`] on the result before examining it.
    pub fn sign(
        self,
        mut key: [u8; 32],
        mut random: [u8; 32],
        digests: &[[u8; 32]],
    ) -> Vec<[u8; 64]> {
        memcheck::mark_secret(&mut key);
        memcheck::mark_secret(&mut random);
        cfg_select! {
            target_arch = "x86_64" => {
                #[allow(unsafe_code, reason = "`self` exists only if AVX2 was detected")]
                return unsafe { sign::sign(&key, &random, digests) };
            }
            _ => unreachable!("no signer was detected for {} digests", digests.len()),
        }
    }
}
