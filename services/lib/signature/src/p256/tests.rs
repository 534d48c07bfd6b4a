//! Compares table-based verification with aws-lc-rs, which parses the DER independently here.

use aws_lc_rs::{
    digest::{Digest, SHA256},
    signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey},
};
use crrl::p256::Point as Reference;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_encoding::der::{self, INTEGER, SEQUENCE};

use super::{
    point::{ADDITIONS_PER_INVERSION_MIN, is_worth_folding},
    *,
};
use crate::{
    Check, Checker, Key,
    ecdsa::{self, Form},
};

#[derive(Clone, Debug)]
struct Case {
    point: [u8; 65],
    digest: [u8; 32],
    signature: Vec<u8>,
}

impl Case {
    /// Returns the signature by the key `secret·G` whose verification computes `u1·G + u2·Q`.
    fn with_products(secret: Scalar, u1: Scalar, u2: Scalar) -> Self {
        let r = match Reference::mulgen(&(u1 + u2 * secret)) {
            sum if sum.isneutral() != 0 => Scalar::ONE,
            sum => Scalar::decode_reduce(&little_endian(&sum.encode_compressed()[1..])),
        };
        Self::new(Reference::mulgen(&secret), u1 * r / u2, r, r / u2)
    }

    fn new(key: Reference, digest: Scalar, r: Scalar, s: Scalar) -> Self {
        let signature = signature(&big_endian(r), &big_endian(s));
        Self { point: key.encode_uncompressed(), digest: big_endian(digest), signature }
    }

    fn signed(&self, signature: Vec<u8>) -> Self {
        Self { signature, ..self.clone() }
    }

    fn scalars(&self) -> [&[u8]; 2] {
        let mut fields = der::read(SEQUENCE, &mut &self.signature[..]).unwrap();
        [(); 2].map(|()| der::read_positive(&mut fields).unwrap())
    }

    fn key(&self) -> ecdsa::Key {
        let prefix = hex::decode("3059301306072a8648ce3d020106082a8648ce3d030107034200").unwrap();
        ecdsa::Key::from_spki(&[&prefix, &self.point[..]].concat()).unwrap()
    }

    fn holds_for_the_library(&self) -> bool {
        let digest = Digest::import_less_safe(&self.digest, &SHA256).unwrap();
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, self.point);
        key.verify_digest(&digest, &self.signature).is_ok()
    }

    fn prepare<'t>(&self, table: &'t Table) -> Prepared<'t> {
        let [r, s] = self.scalars();
        Prepared::new(table, &self.digest, r, s)
    }
}

fn big_endian(n: Scalar) -> [u8; 32] {
    little_endian(&n.encode32())
}

fn signature(r: &[u8], s: &[u8]) -> Vec<u8> {
    der::write(SEQUENCE, &[&der::write_unsigned(r), &der::write_unsigned(s)])
}

fn scalar(rng: &mut StdRng) -> Scalar {
    Scalar::decode_reduce(&rng.random::<[u8; 32]>())
}

/// Verifies the cases with and without tables, asserts that the results agree, and returns them.
fn verdicts(cases: &[Case], form: Form) -> Vec<bool> {
    let keys: Vec<_> = cases.iter().map(Case::key).collect();
    let checks: Vec<_> = (cases.iter().zip(&keys))
        .map(|(case, key)| Check {
            key: Key::Ecdsa(key, form),
            digest: case.digest,
            signature: &case.signature,
        })
        .collect();
    let verdicts = Checker::default().verify(&checks);
    for arithmetic in Arithmetic::all() {
        let checker = Checker { arithmetic: Some(arithmetic), ..Checker::new(usize::MAX) };
        for case in cases {
            assert!(checker.cache.lock().record(&case.point, 1000).is_some());
        }
        assert_eq!(checker.verify(&checks), verdicts, "{:?}", arithmetic.0.lanes);
    }
    verdicts
}

/// Verifies cases that share one key by table alone, without the fallback.
fn by_table(arithmetic: Arithmetic, cases: &[Case]) -> Vec<Option<bool>> {
    let table = Table::of(arithmetic, &cases[0].point);
    verify(arithmetic, &Vec::from_iter(cases.iter().map(|case| case.prepare(&table))))
}

/// Asserts that Selvage and aws-lc-rs agree on each case, and returns how many are valid.
fn agreed(cases: &[Case]) -> usize {
    let verdicts = verdicts(cases, Form::Exact);
    for (case, verdict) in cases.iter().zip(&verdicts) {
        assert_eq!(*verdict, case.holds_for_the_library(), "{case:02x?}");
    }
    verdicts.into_iter().filter(|good| *good).count()
}

#[test]
fn random_and_damaged_signatures_get_the_librarys_verdict_in_batches_of_any_size() {
    let rng = &mut StdRng::seed_from_u64(1);
    let secrets = [scalar(rng), scalar(rng), Scalar::ONE];
    for size in [1, 2, 3, 10, 47, 63, 65, 127, 129, 3000] {
        let mut intact = 0;
        let cases: Vec<_> = (0..size)
            .map(|index| {
                let mut case = Case::with_products(secrets[index % 3], scalar(rng), scalar(rng));
                let (at, bit) = (rng.random_range(0..10_000), 1 << rng.random_range(0..8));
                let length = case.signature.len();
                match rng.random_range(0..4) {
                    0 => case.digest[at % 32] ^= bit,
                    1 => case.signature[at % length] ^= bit,
                    _ => intact += 1,
                }
                case
            })
            .collect();
        assert_eq!(agreed(&cases), intact);
    }
}

#[test]
fn extreme_products_have_the_right_digits() {
    let rng = &mut StdRng::seed_from_u64(2);
    let secret = scalar(rng);
    let powers = std::iter::successors(Some(Scalar::ONE), |n| Some(n.mul2())).take(256);
    let edges = powers.flat_map(|n| [n, -n, n + Scalar::ONE, n.mul2() - Scalar::ONE]);
    let cases: Vec<_> = edges.map(|edge| Case::with_products(secret, edge, edge)).collect();
    assert_eq!(agreed(&cases), cases.len());
}

/// Returns the secret keys for which an addition meets equal or opposite points, in a batch of
/// `columns` signatures.
fn exceptional_secrets(u1: Scalar, u2: Scalar, columns: usize) -> Vec<Scalar> {
    // Each term is `a·G + b·Q`.
    let mut terms = Vec::new();
    let mut weight = Scalar::ONE;
    for window in 0..WINDOWS {
        let [a, b] = [u1, u2].map(|product| {
            let (index, negative) = Digits::of(product).get(window);
            Scalar::from_u64(2 * index as u64 + 1) * if negative { -weight } else { weight }
        });
        terms.extend([(a, Scalar::ZERO), (Scalar::ZERO, b)]);
        weight *= Scalar::from_u64(1 << WINDOW_BITS);
    }

    let mut secrets = Vec::new();
    let mut add = |(a, b): (Scalar, Scalar), (c, d): (Scalar, Scalar)| {
        secrets.extend([(c - a) / (b - d), (-c - a) / (b + d)]);
        (a + c, b + d)
    };
    while is_worth_folding(terms.len(), columns) {
        let addends = terms.split_off(terms.len().div_ceil(2));
        terms.iter_mut().zip(addends).for_each(|(sum, addend)| *sum = add(*sum, addend));
    }
    terms.into_iter().reduce(add);
    // Division by zero gives zero here, which means that no key can make that addition fail.
    secrets.retain(|secret| secret.iszero() == 0);
    secrets
}

#[test]
fn equal_or_opposite_points_at_any_addition_go_to_the_library_and_spoil_no_neighbour() {
    let rng = &mut StdRng::seed_from_u64(3);
    // The batch of two uses only projective additions, and the larger batches only affine ones.
    let portable = Arithmetic::all().next_back().unwrap();
    let affine = Arithmetic::all().map(|arithmetic| (arithmetic, ADDITIONS_PER_INVERSION_MIN + 2));
    for (arithmetic, columns) in [(portable, 2)].into_iter().chain(affine) {
        let (u1, u2) = (scalar(rng), scalar(rng));
        let secrets = exceptional_secrets(u1, u2, columns);
        assert!(secrets.len() >= 40);
        let mut good = 0;
        for (round, &secret) in secrets.iter().enumerate() {
            let odd = columns - 1 - round % columns;
            let mut cases = vec![Case::with_products(secret, scalar(rng), scalar(rng)); columns];
            cases[odd] = Case::with_products(secret, u1, u2);

            let expected: Vec<_> = (0..columns).map(|at| (at != odd).then_some(true)).collect();
            assert_eq!(by_table(arithmetic, &cases), expected);
            good += agreed(&cases);
        }
        // Opposite points in the last addition sum to infinity, so that one signature is invalid.
        assert_eq!(good, secrets.len() * columns - 1);
    }
}

#[test]
fn x_above_the_order_is_reduced_but_r_is_not() {
    let rng = &mut StdRng::seed_from_u64(4);
    let (r, x, point) = (1..100)
        .find_map(|r| {
            let x = [&ORDER[..31], &[ORDER[31] + r]].concat();
            Some((r, x.clone(), Reference::decode(&[&[2], &x[..]].concat())?))
        })
        .unwrap();
    let (digest, r, s) = (scalar(rng), Scalar::from_u32(r.into()), scalar(rng));
    let key = (point * s - Reference::mulgen(&digest)) * (Scalar::ONE / r);
    let case = Case::new(key, digest, r, s);

    for arithmetic in Arithmetic::all() {
        assert_eq!(by_table(arithmetic, std::slice::from_ref(&case)), [Some(true)]);
    }
    assert_eq!(agreed(&[case.signed(signature(&x, &big_endian(s))), case]), 1);
}

#[test]
fn digest_that_is_zero_modulo_the_order_can_be_signed() {
    let rng = &mut StdRng::seed_from_u64(5);
    let case = Case::with_products(scalar(rng), Scalar::ZERO, scalar(rng));
    assert_eq!(agreed(&[Case { digest: *ORDER, ..case.clone() }, case]), 2);
}

#[test]
fn scalars_out_of_range_and_loose_der_are_refused() {
    let rng = &mut StdRng::seed_from_u64(6);
    // With `s = 1`, the out-of-range value `s + n` still fits in 32 bytes.
    let (secret, nonce) = (scalar(rng), scalar(rng));
    let x = Reference::mulgen(&nonce).encode_compressed();
    let r = Scalar::decode_reduce(&little_endian(&x[1..]));
    let case = Case::new(Reference::mulgen(&secret), nonce - r * secret, r, Scalar::ONE);
    let [r, s] = case.scalars();
    let (whole, integer_r) = (&case.signature[..], &der::write_unsigned(r)[..]);
    let with_s = |s: &[u8]| der::write(SEQUENCE, &[integer_r, s]);

    let refused = [
        signature(&[0], s),
        signature(r, &[0]),
        signature(ORDER, s),
        signature(r, ORDER),
        signature(r, &[&ORDER[..31], &[ORDER[31] + 1]].concat()),
        signature(&[&[1], r].concat(), s),
        with_s(&[INTEGER, 2, 0, 1]),
        with_s(&[INTEGER, 1, 0xff]),
        with_s(&[INTEGER, 0]),
        with_s(&[INTEGER, 0x81, 1, 1]),
        with_s(&[INTEGER, 1, 1, 5, 0]),
        with_s(&[]),
        [whole, &[0]].concat(),
        [&[SEQUENCE, 0x81], &whole[1..]].concat(),
        [&[SEQUENCE, 0x80], &whole[2..], &[0, 0]].concat(),
        whole[..whole.len() - 1].to_vec(),
        Vec::new(),
    ];
    assert_eq!(agreed(&refused.map(|signature| case.signed(signature))), 0);
    assert_eq!(agreed(&[case]), 1);
}

#[test]
fn msp_form_needs_a_low_s_and_ignores_what_follows_it() {
    let rng = &mut StdRng::seed_from_u64(7);
    let (secret, nonce) = (scalar(rng), scalar(rng));
    let x = Reference::mulgen(&nonce).encode_compressed();
    let r = Scalar::decode_reduce(&little_endian(&x[1..]));
    // Half of the order, rounded down, is the largest `s` that counts as low.
    let half = (-Scalar::ONE).half();
    let [low, high] = [half, -half]
        .map(|s| Case::new(Reference::mulgen(&secret), half * nonce - r * secret, r, s));
    let trailing = low.signed([&low.signature[..], b"more"].concat());

    assert_eq!(low.key().with_low_s(&high.signature), Some(low.signature.clone()));
    let cases = [low, high, trailing];
    assert_eq!(verdicts(&cases, Form::LowS), [true, false, true]);
    assert_eq!(verdicts(&cases, Form::Exact), [true, true, false]);
}

#[test]
fn generator_gets_no_table_until_a_key_has_one() {
    static UNUSED: Method = Method { lanes: None, generator: OnceLock::new() };
    assert_eq!(verify(Arithmetic(&UNUSED), &[]), []);
    assert!(UNUSED.generator.get().is_none());
}

#[test]
fn checker_that_is_told_to_use_the_library_builds_no_table() {
    let rng = &mut StdRng::seed_from_u64(8);
    let case = Case::with_products(scalar(rng), scalar(rng), scalar(rng));
    let key = case.key();
    let check = Check {
        key: Key::Ecdsa(&key, Form::Exact),
        digest: case.digest,
        signature: &case.signature,
    };
    for (checker, tables) in
        [(Checker::new(usize::MAX), 1), (Checker::with_p256_library(usize::MAX), 0)]
    {
        assert_eq!(checker.verify(&[check; 300]), [true; 300]);
        assert_eq!(checker.tables(&[check]).len(), tables);
    }
}
