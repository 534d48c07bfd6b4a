//! Portable addition of P-256 points. The point at infinity cannot be represented here.

use crrl::field::GFp256 as Field;

/// The smallest round of additions that is worth an inversion. An affine addition saves four
/// multiplications, and an inversion costs about two hundred.
pub(super) const ADDITIONS_PER_INVERSION_MIN: usize = 48;

/// Like [`selvage_p256_simd::Lanes::sum_columns`], but switches to projective coordinates once a
/// round is too small to be worth an inversion.
pub(super) fn sum_columns(terms: &[(&Point, bool)], columns: usize) -> Vec<Option<Field>> {
    let signed = |&(&Point { x, y }, negative): &(&Point, bool)| {
        // A branch on the sign would be mispredicted half of the time.
        Point { x, y: Field::select(&y, &-y, u32::from(negative).wrapping_neg()) }
    };
    let mut matrix: Vec<_> = terms.iter().map(signed).collect();
    let (mut adder, mut failed) = (Adder::default(), vec![false; columns]);
    while is_worth_folding(matrix.len() / columns, columns) {
        let kept = (matrix.len() / columns).div_ceil(2) * columns;
        let (sums, addends) = matrix.split_at_mut(kept);
        adder.add(&mut sums[..addends.len()], addends, |at| failed[at % columns] = true);
        matrix.truncate(kept);
    }
    if matrix.len() > columns {
        add_rows_to_first(&mut matrix, columns, |column| failed[column] = true);
    }
    matrix.iter().zip(failed).map(|(sum, failed)| (!failed).then_some(sum.x)).collect()
}

/// Returns whether adding one half of the rows to the other saves more than its inversion costs.
pub(super) fn is_worth_folding(rows: usize, columns: usize) -> bool {
    rows / 2 * columns >= ADDITIONS_PER_INVERSION_MIN
}

/// An affine point, which fills one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Point {
    pub(super) x: Field,
    pub(super) y: Field,
}

impl Point {
    pub(super) fn double(self) -> Self {
        self.along((self.x.square() - Field::ONE).mul3() / self.y.mul2(), self.x)
    }

    /// Returns the sum of `self` and the point at `other_x`, given the slope of the line through
    /// them.
    #[inline(always)]
    fn along(self, slope: Field, other_x: Field) -> Self {
        let x = slope.square() - self.x - other_x;
        Self { x, y: slope * (self.x - x) - self.y }
    }
}

/// Adds many pairs of points with one inversion, by Montgomery's trick.
#[derive(Default)]
pub(super) struct Adder {
    /// For each pair: its difference in x, and the product of the differences of all earlier pairs.
    steps: Vec<(Field, Field)>,
}

impl Adder {
    /// Adds `addends[i]` to `sums[i]`. If the two have the same x, it calls `failed(i)` and leaves
    /// a meaningless value in `sums[i]`.
    pub(super) fn add(
        &mut self,
        sums: &mut [Point],
        addends: &[Point],
        mut failed: impl FnMut(usize),
    ) {
        let mut product = Field::ONE;
        self.steps.clear();
        self.steps.extend(sums.iter().zip(addends).enumerate().map(|(at, (a, b))| {
            let mut run = b.x - a.x;
            if run.iszero() != 0 {
                failed(at);
                run = Field::ONE;
            }
            let before = product;
            product *= run;
            (run, before)
        }));

        let mut inverse = Field::ONE / product;
        for ((a, b), (run, before)) in sums.iter_mut().zip(addends).zip(&self.steps).rev() {
            let slope = (b.y - a.y) * (inverse * before);
            inverse *= run;
            *a = a.along(slope, b.x);
        }
    }
}

/// Sums each column of a matrix into its first row, where only x is then valid. Calls `failed` for
/// each column in which an addition meets two points with the same x.
fn add_rows_to_first(matrix: &mut [Point], columns: usize, mut failed: impl FnMut(usize)) {
    let (first, rest) = matrix.split_at_mut(columns);
    let mut denominators = Vec::with_capacity(columns);
    for (column, point) in first.iter_mut().enumerate() {
        let start = Projective { x: point.x, y: point.y, zz: Field::ONE, zzz: Field::ONE };
        let sum = rest[column..].iter().step_by(columns).fold(start, Projective::add);
        if sum.zz.iszero() != 0 {
            failed(column);
        }
        point.x = sum.x;
        denominators.push(sum.zz);
    }
    Field::batch_invert(&mut denominators);
    first.iter_mut().zip(denominators).for_each(|(point, inverse)| point.x *= inverse);
}

/// The point `(x / zz, y / zzz)`, where `zz³ = zzz²`.
struct Projective {
    x: Field,
    y: Field,
    zz: Field,
    zzz: Field,
}

impl Projective {
    /// Adds an affine point. Two points with the same x make `zz` zero, and later additions keep it
    /// zero.
    fn add(self, other: &Point) -> Self {
        let (run, rise) = (other.x * self.zz - self.x, other.y * self.zzz - self.y);
        let squared = run.square();
        let (cubed, scaled_x) = (squared * run, squared * self.x);
        let x = rise.square() - cubed - scaled_x.mul2();
        let y = rise * (scaled_x - x) - self.y * cubed;
        Self { x, y, zz: self.zz * squared, zzz: self.zzz * cubed }
    }
}
