//! Compares Selvage's own P-256 code with aws-lc-rs, once in each process and before its first use.
//!
//! A processor or an emulator can announce instructions that it gets wrong. Code that fails its test
//! is never used, and the library takes its place.

use std::sync::LazyLock;

use selvage_p256_simd::Signer;
use sha2::{Digest, Sha256};

use super::{Arithmetic, Table, sign::SigningKey, verify};
use crate::ecdsa::Form;

/// Enough to put each kind of case into every lane, and to leave spare lanes.
const CASES: u8 = 51;

static ARITHMETIC: LazyLock<Result<Arithmetic, Mismatch>> = LazyLock::new(|| {
    let fastest = Arithmetic::fastest();
    let mismatch = Mismatch { job: "verifying", kernel: fastest.name() };
    verifies_as_the_library(fastest).then_some(fastest).ok_or(mismatch)
});

static SIGNER: LazyLock<Result<Option<Signer>, Mismatch>> = LazyLock::new(|| {
    let Some(signer) = Signer::detect() else { return Ok(None) };
    let mismatch = Mismatch { job: "signing", kernel: Signer::NAME };
    let is_right = signs_for_the_library(|key, digests| key.sign_with(signer, digests));
    is_right.then_some(Some(signer)).ok_or(mismatch)
});

/// Selvage's own code has failed its self-test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{job} P-256 signatures with {kernel} gives other results than the library, so the library is \
     used instead; this processor or its emulator may be faulty"
)]
pub struct Mismatch {
    job: &'static str,
    kernel: &'static str,
}

/// Runs the self-test of verification unless it has run, and returns the name of the code that
/// verifies batches. The first call takes some tens of milliseconds.
pub fn verifying_kernel() -> Result<&'static str, Mismatch> {
    ARITHMETIC.map(Arithmetic::name)
}

/// Like [`verifying_kernel`], for the code that signs batches.
pub fn signing_kernel() -> Result<&'static str, Mismatch> {
    SIGNER.map(|signer| signer.map_or("the library", |_| Signer::NAME))
}

/// Returns the fastest arithmetic, if it has passed its test.
pub(crate) fn arithmetic() -> Option<Arithmetic> {
    ARITHMETIC.ok()
}

/// Returns the vector signer, if the processor has one and it has passed its test.
pub(super) fn signer() -> Option<Signer> {
    SIGNER.ok().flatten()
}

fn digests() -> Vec<[u8; 32]> {
    (0..CASES).map(|case| Sha256::digest([case]).into()).collect()
}

/// Returns whether `arithmetic` gives the library's verdict on good and on damaged signatures.
fn verifies_as_the_library(arithmetic: Arithmetic) -> bool {
    let key = SigningKey::generate();
    let table = Table::of(arithmetic, key.public.p256_point().expect("it is a P-256 key")).into();
    let mut expected = Vec::new();
    let prepare = |(case, mut digest): (usize, [u8; 32])| {
        let mut signature = key.sign_alone(&digest);
        // These bytes are in the middle of `r` and of `s`.
        match case % 5 {
            0 => digest[case % 32] ^= 1,
            1 => signature[20] ^= 1,
            2 => signature[55] ^= 1,
            _ => {}
        }
        let prepared = key.public.prepare(&table, arithmetic, &digest, &signature, Form::Exact)?;
        expected.push(Some(key.public.verify(&digest, &signature, Form::Exact)));
        Some(prepared)
    };
    let batch = Vec::from_iter(digests().into_iter().enumerate().filter_map(prepare));
    verify(arithmetic, &batch) == expected
}

/// Returns whether the library accepts each of the signatures that `sign` makes, for its own digest
/// only.
fn signs_for_the_library(sign: impl Fn(&SigningKey, &[[u8; 32]]) -> Vec<Option<Vec<u8>>>) -> bool {
    let (key, digests) = (SigningKey::generate(), digests());
    let signatures = Vec::from_iter(sign(&key, &digests).into_iter().flatten());
    let holds = |digest: &[u8; 32], signature| key.public.verify(digest, signature, Form::LowS);
    signatures.len() == digests.len()
        && digests.iter().zip(&signatures).all(|(digest, signature)| holds(digest, signature))
        && !holds(&digests[0], &signatures[1])
}

#[cfg(test)]
mod tests {
    use std::{
        io::{self, Write},
        sync::OnceLock,
    };

    use selvage_p256_simd::Lanes;

    use super::*;
    use crate::p256::{GENERATOR, Method};

    #[test]
    fn every_kernel_of_this_processor_passes_and_the_others_are_named() {
        let ran = Vec::from_iter(Arithmetic::all().map(Arithmetic::name));
        assert!(Arithmetic::all().all(verifies_as_the_library));
        assert_eq!(verifying_kernel(), Ok(ran[0]));
        let signer = signing_kernel().unwrap();
        assert_eq!(signer == "AVX2", ran.contains(&"AVX2"));

        let lacking = Vec::from_iter(Lanes::NAMES.into_iter().filter(|name| !ran.contains(name)));
        let lacking = if lacking.is_empty() { "none".into() } else { lacking.join(", ") };
        let report = format!(
            "P-256 kernels tested: verifying with {}; signing with {signer}. Not tested, because \
             this processor lacks them: {lacking}\n",
            ran.join(", "),
        );
        // The test harness would hide what `eprintln!` prints.
        io::stderr().write_all(report.as_bytes()).unwrap();
    }

    #[test]
    fn arithmetic_that_computes_wrong_points_fails() {
        for Arithmetic(Method { lanes, .. }) in Arithmetic::all() {
            let method = Method { lanes: *lanes, generator: OnceLock::new() };
            let faulty = Arithmetic(Box::leak(method.into()));
            faulty.0.generator.get_or_init(|| Table::of_point(faulty, GENERATOR.double()));
            assert!(!verifies_as_the_library(faulty));
        }
    }

    #[test]
    fn signer_with_one_wrong_or_missing_signature_fails() {
        let passes = |damage: fn(&mut [Option<Vec<u8>>])| {
            signs_for_the_library(|key, digests| {
                let mut all = Vec::from_iter(digests.iter().map(|it| Some(key.sign_alone(it))));
                damage(&mut all);
                all
            })
        };
        assert!(passes(|_| {}));
        assert!(!passes(|all| all[50] = None));
        assert!(!passes(|all| all[50].as_mut().unwrap()[20] ^= 1));
    }
}
