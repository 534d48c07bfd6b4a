//! Adds affine points in bulk. All additions in one round share a single inversion, by Montgomery's
//! trick.

use std::{
    arch::x86_64::{_MM_HINT_T1, _mm_prefetch},
    cell::Cell,
};

use crrl::field::GFp256 as Field;

use crate::point::Term;

/// How many terms ahead to prefetch. The terms come from tables that are larger than a core's
/// cache.
const FETCH_AHEAD: usize = 32;

/// Defines the summation for one instruction set. This is a macro because a safe trait method
/// cannot require a target feature.
macro_rules! sums_over {
    ($field:ident, $feature:literal) => {
        pub(crate) mod $field {
            use super::*;
            use crate::$field::{LANES, Tight};

            /// One point for each lane.
            struct Points {
                x: Tight,
                y: Tight,
            }

            thread_local! {
                /// Buffers that are reused between calls. The allocator rarely returns a block this
                /// large while it is still in the cache.
                static SCRATCH: Cell<(Vec<Points>, Vec<Tight>)> = Cell::default();
            }

            /// See [`crate::Lanes::sum_columns`].
            #[target_feature(enable = $feature)]
            pub(crate) fn columns(terms: &[Term<'_>], columns: usize) -> Vec<Option<Field>> {
                let width = columns.div_ceil(LANES);
                let (mut matrix, mut products) = SCRATCH.take();
                matrix.clear();
                let mut ahead = terms.iter().skip(FETCH_AHEAD);
                for terms in terms.chunks(columns).flat_map(|row| row.chunks(LANES)) {
                    for (point, _) in ahead.by_ref().take(terms.len()) {
                        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(*point).cast());
                    }
                    // Spare lanes repeat the last column.
                    let terms: [Term; LANES] =
                        std::array::from_fn(|lane| terms[lane.min(terms.len() - 1)]);
                    matrix.push(Points {
                        x: Tight::from_words(terms.map(|(point, _)| &point.x)),
                        y: Tight::from_words(terms.map(|(point, _)| &point.y))
                            .negated_if(terms.map(|it| it.1)),
                    });
                }

                let mut failed = vec![[false; LANES]; width];
                while matrix.len() > width {
                    let kept = (matrix.len() / width).div_ceil(2) * width;
                    let (sums, addends) = matrix.split_at_mut(kept);
                    let sums = &mut sums[..addends.len()];
                    while !add(sums, addends, &mut products) {
                        separate(sums, addends, |at, lane| failed[at % width][lane] = true);
                    }
                    matrix.truncate(kept);
                }
                let sums =
                    matrix.iter().flat_map(|sums| sums.x.numbers()).zip(failed.as_flattened());
                let sums = sums.map(|(x, failed)| (!failed).then_some(x)).take(columns).collect();
                SCRATCH.set((matrix, products));
                sums
            }

            /// Adds each of `addends` to the point at the same index in `sums`. If any pair has the
            /// same x, it changes nothing and returns false.
            #[target_feature(enable = $feature)]
            fn add(sums: &mut [Points], addends: &[Points], products: &mut Vec<Tight>) -> bool {
                // For each pair, store the product of the x differences of all earlier pairs.
                products.clear();
                let mut product = Tight::new([Field::ONE; LANES]);
                for (a, b) in sums.iter().zip(addends) {
                    products.push(product);
                    product = product.times(&b.x.minus(&a.x));
                }
                let mut inverses = product.numbers();
                if inverses.iter().any(|product| product.iszero() != 0) {
                    return false;
                }
                Field::batch_invert(&mut inverses);

                let mut inverse = Tight::new(inverses);
                for ((a, b), before) in sums.iter_mut().zip(addends).zip(products).rev() {
                    let over_run = inverse.times(before.loose());
                    inverse = inverse.times(&b.x.minus(&a.x));
                    let slope = over_run.times(&b.y.minus(&a.y));
                    let x = slope.times(slope.loose()).minus_both(&a.x, &b.x);
                    a.y = slope.times(&a.x.minus(&x)).minus_tightly(&a.y);
                    a.x = x;
                }
                true
            }

            /// Reports each pair that has the same x, and alters one of the two so that the
            /// addition can proceed. The sum of that pair is then meaningless.
            #[cold]
            #[target_feature(enable = $feature)]
            fn separate(
                sums: &mut [Points],
                addends: &[Points],
                mut failed: impl FnMut(usize, usize),
            ) {
                for (at, (a, b)) in sums.iter_mut().zip(addends).enumerate() {
                    let (mut ours, theirs) = (a.x.numbers(), b.x.numbers());
                    for lane in 0..LANES {
                        if ours[lane].equals(theirs[lane]) != 0 {
                            failed(at, lane);
                            ours[lane] += Field::ONE;
                            a.x = Tight::new(ours);
                        }
                    }
                }
            }
        }
    };
}

sums_over!(avx2, "avx2");
#[cfg(not(test))]
sums_over!(ifma, "avx512ifma");
// In tests the IFMA instructions are emulated, so they need no special processor.
#[cfg(test)]
sums_over!(ifma, "sse2");

#[cfg(test)]
mod tests;
