//! Fuzzing of the parsers that we wrote, on the ordinary test build.
//!
//! Inputs are real ones with mutations that follow their structure. In place of coverage, a target
//! names its outcome, such as an error's text, and an input with a new outcome is mutated further.
//! Each of `SELVAGE_SEEDS` is one round for each target, and always has the same inputs.

mod files;
mod json;
mod ledger;
mod mutate;
mod views;

use std::{collections::HashSet, fs, panic};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use selvage_testkit::seeds;

/// Gives `target`, which panics on a fault, so many `inputs` in each round.
fn fuzz(name: &str, corpus: Vec<Vec<u8>>, inputs: usize, target: impl Fn(&[u8]) -> String) {
    let (seeds, mut all) = (seeds(0..1), HashSet::new());
    for seed in seeds.clone() {
        let (mut rng, mut corpus) = (Rng::seed_from_u64(seed), corpus.clone());
        let mut outcomes = HashSet::new();
        for _ in 0..inputs {
            let mut input = corpus.choose(&mut rng).unwrap().clone();
            for _ in 0..rng.random_range(1..=3) {
                input = mutate::any(&input, corpus.choose(&mut rng).unwrap(), &mut rng);
            }
            let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| target(&input)));
            let outcome = outcome.unwrap_or_else(|_| {
                let path = std::env::temp_dir().join(format!("selvage-fuzz-{name}-{seed}"));
                fs::write(&path, &input).unwrap();
                panic!("SELVAGE_SEEDS={seed} fails on the input in {}", path.display());
            });
            if outcomes.insert(kind_of(&outcome)) {
                corpus.push(input);
            }
        }
        all.extend(outcomes);
    }
    println!("{name}: {} inputs, {} kinds of outcome", inputs * seeds.count(), all.len());
    assert!(all.len() > 2, "the inputs get nowhere: {all:?}");
}

/// An outcome without the numbers and quoted text that it has from its input.
fn kind_of(outcome: &str) -> String {
    outcome.split('"').step_by(2).flat_map(str::chars).filter(|it| !it.is_numeric()).collect()
}

/// The outcome of a call that may fail.
fn told<T>(result: &Result<T, impl std::error::Error + 'static>) -> String {
    result
        .as_ref()
        .map_or_else(|error| selvage_telemetry::Causes(error).to_string(), |_| "ok".into())
}
