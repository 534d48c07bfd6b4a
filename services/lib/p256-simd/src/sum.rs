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
            pub(crate) struct Points {
                pub(crate) x: Tight,
                pub(crate) y: Tight,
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
                    // Spare lanes repeat the last column. This is a loop because `array::map` lacks
                    // the target feature, and so cannot inline a closure that has it.
                    let (last, is_negated) = terms[terms.len() - 1];
                    let (mut xs, mut ys) = ([&last.x; LANES], [&last.y; LANES]);
                    let mut negated = [is_negated; LANES];
                    for (lane, (point, is_negated)) in terms.iter().enumerate() {
                        (xs[lane], ys[lane], negated[lane]) = (&point.x, &point.y, *is_negated);
                    }
                    let y = Tight::from_words(ys).negated_if(negated);
                    matrix.push(Points { x: Tight::from_words(xs), y });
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
                let mut totals = multiply_runs(sums, addends, products);
                let is_possible = totals.iter().all(|total| total.iszero() == 0);
                if is_possible {
                    Field::batch_invert(&mut totals);
                    add_with(sums, addends, products, totals);
                }
                is_possible
            }

            /// Returns each lane's product of the x differences of all pairs. For each pair, it
            /// stores the product for the earlier pairs. It runs in constant time.
            #[target_feature(enable = $feature)]
            pub(crate) fn multiply_runs(
                sums: &[Points],
                addends: &[Points],
                products: &mut Vec<Tight>,
            ) -> [Field; LANES] {
                products.clear();
                let mut product = Tight::new([Field::ONE; LANES]);
                for (a, b) in sums.iter().zip(addends) {
                    products.push(product);
                    product = product.times(&b.x.minus(&a.x));
                }
                product.numbers()
            }

            /// Finishes the additions, given the products from [`multiply_runs`] and the inverses of
            /// its totals. It runs in constant time.
            #[target_feature(enable = $feature)]
            pub(crate) fn add_with(
                sums: &mut [Points],
                addends: &[Points],
                products: &[Tight],
                inverses: [Field; LANES],
            ) {
                let mut inverse = Tight::new(inverses);
                for ((a, b), before) in sums.iter_mut().zip(addends).zip(products).rev() {
                    let over_run = inverse.times(before.loose());
                    inverse = inverse.times(&b.x.minus(&a.x));
                    let slope = over_run.times(&b.y.minus(&a.y));
                    let x = slope.times(slope.loose()).minus_both(&a.x, &b.x);
                    a.y = slope.times(&a.x.minus(&x)).minus_tightly(&a.y);
                    a.x = x;
                }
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
