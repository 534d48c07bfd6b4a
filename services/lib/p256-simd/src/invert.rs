//! Inverts numbers modulo a prime, in constant time.
//!
//! crrl's own inversion is faster and is written without branches, but the compiler adds one.

use crrl::field::ModInt256;

/// Replaces each of `numbers` by its inverse, by Montgomery's trick. None may be zero.
#[inline(never)]
pub(crate) fn invert_all<const M0: u64, const M1: u64, const M2: u64, const M3: u64>(
    numbers: &mut [ModInt256<M0, M1, M2, M3>],
) {
    let one = ModInt256::<M0, M1, M2, M3>::ONE;
    let (mut product, mut earlier) = (one, Vec::with_capacity(numbers.len()));
    for number in &*numbers {
        earlier.push(product);
        product *= number;
    }

    // By Fermat's little theorem, the inverse is the power `m − 2`. Only that exponent, which is
    // public, chooses among the small powers.
    let mut powers = [one; 16];
    for at in 1..powers.len() {
        powers[at] = powers[at - 1] * product;
    }
    let mut inverse = one;
    for word in [M3, M2, M1, M0 - 2] {
        for digit in (0..16).rev().map(|at| (word >> (4 * at) & 15) as usize) {
            inverse = inverse.xsquare(4) * powers[digit];
        }
    }

    for (number, earlier) in numbers.iter_mut().zip(earlier).rev() {
        (*number, inverse) = (inverse * earlier, inverse * *number);
    }
}
