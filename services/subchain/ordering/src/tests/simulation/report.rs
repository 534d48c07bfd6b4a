//! What a sandboxed process prints. Each line has a kind, the simulated time and a text.

use std::{env, fmt::Display, process, sync::LazyLock, time::Instant};

use sha2::{Digest, Sha256};

use super::violation::Violation;

/// The variable that turns the full trace on.
pub(super) const TRACE: &str = "SELVAGE_TRACE";
/// A longer text in the trace is cut short, and followed by its digest.
const TEXT_BYTES_MAX: usize = 240;

fn print(kind: &str, text: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("{kind} {:.3} {text}", START.elapsed().as_secs_f64());
}

/// Reports a step of the story that is shown if the seed fails.
pub(super) fn tell(text: impl Display) {
    print("story", text);
}

/// Reports that something has been exercised once more.
pub(super) fn count(label: impl Display) {
    print("count", label);
}

/// Reports a disk operation, a message or the like, if the full trace is on.
pub(super) fn trace(kind: &str, text: impl FnOnce() -> String) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| env::var_os(TRACE).is_some());
    match IS_ON.then(text) {
        Some(text) if text.len() > TEXT_BYTES_MAX => {
            let start = &text[..text.floor_char_boundary(TEXT_BYTES_MAX)];
            print(kind, format_args!("{start}... {}", digest(text.as_bytes())));
        }
        Some(text) => print(kind, text),
        None => {}
    }
}

pub(super) fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..6])
}

/// Reports a violation, and ends the process.
pub(super) fn fail(violation: Violation) -> ! {
    print("violation", format_args!("{violation:?}"));
    process::exit(1)
}

/// Reports that every check has passed, and ends the process.
pub(super) fn pass() -> ! {
    count("seed passed");
    process::exit(0)
}
