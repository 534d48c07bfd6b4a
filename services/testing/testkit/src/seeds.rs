//! Chooses the seeds for randomized tests.

use std::{env, ops::Range, process::Command};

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

/// Returns the seeds that `SELVAGE_SEEDS` names, or else the `kept` ones and `count` more, which
/// follow from the commit that is checked out. Outside a Git repository it adds none.
pub fn seeds_with_commit(kept: &[Range<u64>], count: u64) -> Vec<Range<u64>> {
    if env::var_os("SELVAGE_SEEDS").is_some() {
        return vec![seeds(0..0)];
    }
    let mut git = Command::new("git");
    let head = git.args(["-C", env!("CARGO_MANIFEST_DIR"), "rev-parse", "HEAD"]).output().ok();
    let number = |hash: &[u8]| u64::from_str_radix(str::from_utf8(hash.get(..8)?).ok()?, 16).ok();
    let first = head.and_then(|head| number(&head.stdout));
    kept.iter().cloned().chain(first.map(|first| first..first + count)).collect()
}
