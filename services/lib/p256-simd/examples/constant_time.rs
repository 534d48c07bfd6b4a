//! Signs batches of several sizes, for `scripts/check-constant-time` to run under memcheck.
//!
//! The arguments `branch` and `index` are negative controls. They make a signature decide a branch or
//! an address while it is still marked as secret. Memcheck reports that only if it has followed the
//! secrets through the whole computation.

use std::{env, hint::black_box, process::ExitCode};

use selvage_p256_simd::{Signer, mark_public};

fn main() -> ExitCode {
    let Some(signer) = Signer::detect() else {
        eprintln!("This processor lacks AVX2, so the code cannot be checked here.");
        return ExitCode::FAILURE;
    };
    for size in [1, 2, 3, 4, 5, 50, 96, 97, 250] {
        let digests = Vec::from_iter((0..size).map(|index| [index; 32]));
        let mut signatures = signer.sign(rand::random(), rand::random(), &digests);
        // This byte is part of `r`, which has passed through every lookup and addition.
        let byte = signatures[signatures.len() - 1][31];
        match env::args().nth(1).as_deref() {
            Some("branch") if byte & 1 == 1 => println!("r is odd"),
            Some("index") => println!("{}", black_box(&[0_u8; 256])[usize::from(byte)]),
            _ => {}
        }
        mark_public(signatures.as_flattened_mut());
        assert!(!signatures.contains(&[0; 64]));
    }
    ExitCode::SUCCESS
}
