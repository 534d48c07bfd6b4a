//! Says which instruction sets the tests could run. It writes to standard error directly, because
//! the test harness hides what `eprintln!` prints.

use std::io::{self, Write};

use crate::{Lanes, Signer};

fn say(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).expect("standard error is open");
}

/// Returns whether the processor has AVX2, and says that `what` goes untested if it does not.
pub(crate) fn has_avx2(what: &str) -> bool {
    let has_avx2 = Signer::detect().is_some();
    if !has_avx2 {
        say(&format!("NOT TESTED, because this processor lacks AVX2: {what}"));
    }
    has_avx2
}

#[test]
fn kernels_that_run_are_those_that_the_processor_has() {
    let detected = Vec::from_iter(Lanes::detect().map(Lanes::name));
    assert_eq!(detected.contains(&"AVX-512 IFMA"), is_x86_feature_detected!("avx512ifma"));
    assert_eq!(detected.contains(&"AVX2"), is_x86_feature_detected!("avx2"));
    let avx2 = if has_avx2("its arithmetic") { "runs" } else { "does not run" };
    say(&format!("P-256 arithmetic: AVX2 {avx2}, and AVX-512 IFMA is emulated"));
}
