//! Compares the sums with crrl's. The IFMA instructions are emulated, so they run on any processor.

use crrl::p256::{Point as Reference, Scalar};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{Instructions, Lanes};

fn coordinates(point: Reference) -> [Field; 2] {
    let mut encoded = point.encode_uncompressed();
    encoded.reverse();
    [&encoded[32..64], &encoded[..32]].map(Field::decode_reduce)
}

/// Returns the x of each column's sum, as computed by `lanes` and by crrl.
fn sums(lanes: Lanes, matrix: &[(Reference, bool)], columns: usize) -> [Vec<Option<[u8; 32]>>; 2] {
    let points =
        Vec::from_iter(matrix.iter().map(|it| coordinates(it.0)).map(|[x, y]| lanes.point(x, y)));
    let terms = Vec::from_iter(points.iter().zip(matrix).map(|(point, it)| (point, it.1)));
    let actual = lanes.sum_columns(&terms, columns).into_iter().map(|x| x.map(Field::encode32));
    let expected = (0..columns).map(|column| {
        let terms = matrix[column..].iter().step_by(columns);
        let add = |sum, &(point, subtract): &(Reference, bool)| {
            if subtract { sum - point } else { sum + point }
        };
        Some(coordinates(terms.fold(Reference::NEUTRAL, add))[0].encode32())
    });
    [actual.collect(), expected.collect()]
}

#[test]
fn columns_are_summed_and_one_with_a_shared_x_spoils_no_other() {
    let rng = &mut StdRng::seed_from_u64(1);
    for lanes in Lanes::detect().chain([Lanes(Instructions::Ifma)]) {
        for (rows, columns) in [(2, 1), (5, 7), (44, 8), (3, 9), (6, 17)] {
            let mut point = || Reference::mulgen(&Scalar::decode_reduce(&rng.random::<[u8; 32]>()));
            let points = Vec::from_iter((0..rows * columns).map(|_| point()));
            let mut matrix = Vec::from_iter(points.into_iter().map(|point| (point, rng.random())));
            let [actual, expected] = sums(lanes, &matrix, columns);
            assert_eq!(actual, expected, "{lanes:?}, {rows} by {columns}");

            for spoilt in [0, columns / 2, columns - 1] {
                let partner = rows.div_ceil(2) * columns + spoilt;
                let kept = matrix[partner];
                matrix[partner].0 = matrix[spoilt].0;
                let [actual, mut expected] = sums(lanes, &matrix, columns);
                expected[spoilt] = None;
                assert_eq!(actual, expected, "{lanes:?}, column {spoilt} of {columns}");
                matrix[partner] = kept;
            }
        }
    }
}
