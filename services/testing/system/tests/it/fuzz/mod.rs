//! Fuzzes the project's own parsers, on the ordinary test build.
//!
//! Inputs are real ones with structure-aware mutations. There is no coverage feedback. Instead,
//! each target returns a description of its outcome, such as an error's text, and an input with a
//! new outcome joins the corpus. Each seed in `SELVAGE_SEEDS` is one round for each target, and
//! always gives the same inputs.

mod files;
mod json;
mod ledger;
mod mutate;
mod views;

use std::{collections::HashSet, fs, panic};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use selvage_testkit::seeds;

/// Calls `target` with `inputs` mutated inputs in each round. The target panics if it finds a bug.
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

/// Removes the numbers and quoted text, which come from the input, from an outcome.
fn kind_of(outcome: &str) -> String {
    outcome.split('"').step_by(2).flat_map(str::chars).filter(|it| !it.is_numeric()).collect()
}

/// Describes a result as `ok`, or as its error's text.
fn describe<T>(result: &Result<T, impl std::error::Error + 'static>) -> String {
    result
        .as_ref()
        .map_or_else(|error| selvage_telemetry::Causes(error).to_string(), |_| "ok".into())
}
