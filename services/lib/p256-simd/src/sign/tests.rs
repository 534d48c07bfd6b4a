//! Compares the signatures with the textbook's formula, computed by crrl.

use std::collections::HashSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{Signer, tests::has_avx2};

fn textbook(key: Scalar, nonce: Scalar, digest: &[u8; 32]) -> Vec<u8> {
    let r = Scalar::decode_reduce(&Reference::mulgen(&nonce).to_affine().0.encode32());
    let s = (scalar(digest) + r * key) / nonce;
    let [r, s, negated] = [r, s, -s].map(|n| Vec::from_iter(n.encode32().into_iter().rev()));
    [r, s.min(negated)].concat()
}

/// Asserts that each nonce gives the textbook's signature, or none if it is in `unusable`.
fn assert_textbook(rng: &mut StdRng, nonces: &[Scalar], unusable: &[Scalar]) {
    let key = scalar(&rng.random());
    let mut digests = Vec::from_iter(nonces.iter().map(|_| rng.random::<[u8; 32]>()));
    digests[0] = [0; 32];
    digests[nonces.len() / 2] = [0xff; 32];
    #[allow(unsafe_code, reason = "each caller has detected AVX2")]
    let signatures = unsafe { sign_with(key, nonces, &digests) };
    assert_eq!(signatures.len(), nonces.len());
    for ((nonce, digest), signature) in nonces.iter().zip(&digests).zip(signatures) {
        let expected = match unusable.iter().any(|it| it.equals(*nonce) != 0) {
            true => vec![0; 64],
            false => textbook(key, *nonce, digest),
        };
        assert_eq!(signature[..], expected, "{:02x?}", nonce.encode32());
    }
}

#[test]
fn batches_of_any_size_give_the_textbooks_signatures() {
    if has_avx2("signing batches") {
        let rng = &mut StdRng::seed_from_u64(1);
        for size in [1, 2, 3, 4, 5, 95, 96, 97, 1000] {
            let nonces = Vec::from_iter((0..size).map(|_| scalar(&rng.random())));
            assert_textbook(rng, &nonces, &[]);
        }
    }
}

#[test]
fn only_three_extreme_nonces_give_no_signature_and_they_spoil_no_other() {
    let powers = Vec::from_iter((0..256).scan(Scalar::ONE.half(), |power, _| {
        *power = power.mul2();
        Some(*power)
    }));
    assert_ne!(EXCEPTIONAL.equals(Scalar::from_u32(30) * powers[252]), 0);
    if has_avx2("signing with extreme nonces") {
        let tops = (0..=32).map(|digit| Scalar::from_u32(digit) * powers[252]);
        let edges = powers.iter().copied().chain(tops);
        let near = edges.flat_map(|n| [n, n + Scalar::ONE, n - Scalar::ONE, n + powers[1]]);
        let nonces = Vec::from_iter(near.flat_map(|n| [n, -n]));
        let unusable = [Scalar::ZERO, EXCEPTIONAL, -EXCEPTIONAL];
        assert_textbook(&mut StdRng::seed_from_u64(2), &nonces, &unusable);
    }
}

#[test]
fn nonce_depends_on_the_key_the_digest_and_the_randomness() {
    if has_avx2("deriving nonces") {
        let (signer, mut seen) = (Signer::detect().unwrap(), HashSet::new());
        for (key, random) in [(1, 1), (1, 2), (2, 1)] {
            // The same randomness in two calls is what a cloned machine would draw.
            for digests in [[[1; 32], [2; 32]], [[3; 32], [4; 32]]] {
                let signatures = signer.sign([key; 32], [random; 32], &digests);
                seen.extend(signatures.iter().map(|signature| signature[..32].to_vec()));
            }
        }
        assert_eq!(seen.len(), 12);
    }
}
