//! Chooses the seeds for randomized tests.

use std::{env, ops::Range};

/// Returns the seeds that a test should run. These are the `usual` ones, unless `SELVAGE_SEEDS`
/// names one seed, as in `7`, or a range, as in `100..400`.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("SELVAGE_SEEDS") else { return usual };
    let number = |text: &str| text.parse::<u64>().expect("SELVAGE_SEEDS is N or FIRST..END");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SELVAGE_SEEDS={text} holds no seed");
    seeds
}
