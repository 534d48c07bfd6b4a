//! A deterministic simulation. It runs the real journal, Raft, sealing and cross-chain commits, and
//! injects faults into their disks, network, bucket and clocks.
//!
//! Each seed runs in its own process, in a [`Sandbox`]. The seed therefore fixes everything, down to
//! the order of the threads and the bytes of each signature.

mod bucket;
mod calls;
mod clients;
mod crossings;
mod drive;
mod entities;
mod erasures;
mod faults;
mod history;
mod life;
mod machine;
mod network;
mod reads;
mod report;
mod shape;
mod trial;
mod violation;
mod world;

use std::{
    collections::BTreeMap,
    env,
    io::{Write, stderr},
    ops::Range,
    thread,
};

use parking_lot::Mutex;
use selvage_testkit::{Bug, Sandbox, seeds, seeds_with_commit};

use self::{shape::Shape, trial::Trial};

/// The seeds that every run includes. Those after the first range have each found a bug.
const KEPT_SEEDS: [Range<u64>; 4] = [0..10, 226..227, 523..524, 1183..1184];
/// How many more seeds follow from the commit.
const COMMIT_SEEDS: u64 = 4;
/// A planted bug must be caught by one of this many seeds. Which of them catches it first changes with
/// the product's code.
const PLANTED_SEEDS: usize = 1000;

#[test]
fn no_seed_violates_a_guarantee() {
    if let Some(seed) = Sandbox::seed() {
        trial::run_here(seed);
    }
    let ranges = seeds_with_commit(&KEPT_SEEDS, COMMIT_SEEDS);
    // The test harness does not capture this, so the log of a run that passes has it too.
    writeln!(stderr(), "The simulation runs the seeds {ranges:?}.").unwrap();
    let (sandbox, is_traced) = (Sandbox::build(), env::var_os(report::TRACE).is_some());
    let seeds = Mutex::new(ranges.into_iter().flatten());
    let (counts, failed) = (Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let trial = Trial::run(&sandbox, seed, None, is_traced);
            trial.counts().for_each(|it| *counts.lock().entry(it.into()).or_default() += 1);
            if is_traced || trial.violation().is_some() {
                println!("{trial}");
            }
            failed.lock().extend(trial.violation().map(|_| seed));
        }
    };
    // The test harness captures the output of these threads too.
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work));
    });
    counts.lock().iter().for_each(|(label, count)| println!("{count:>9} {label}"));
    assert_eq!(*failed.lock(), [0_u64; 0], "these seeds have failed");
}

#[test]
fn seed_that_runs_twice_leaves_the_same_trace() {
    let sandbox = Sandbox::build();
    for seed in seeds(0..2) {
        let [first, second] = [(); 2].map(|()| Trial::run(&sandbox, seed, None, true));
        for kind in ["disk", "message", "client"] {
            assert!(first.lines(kind).count() > 100, "{first}");
        }
        first.assert_same_as(&second);
    }
}

/// Finds the first seed whose violation with `bug` is one of `kinds`, and replays it twice.
fn catch_and_replay(bug: Bug, kinds: &[&str]) {
    let sandbox = Sandbox::build();
    let is_caught =
        |it: &Trial| it.violation().is_some_and(|it| kinds.iter().any(|kind| it.starts_with(kind)));
    let suited = (0..).filter(|seed| Shape::of(*seed).suits(bug));
    let mut trials =
        suited.take(PLANTED_SEEDS).map(|it| Trial::run(&sandbox, it, Some(bug), false));
    let caught = trials.find(is_caught).expect("no seed catches the bug");
    println!("{bug:?} is caught by seed {}: {}", caught.seed, caught.violation().unwrap());

    let [first, second] = [(); 2].map(|()| Trial::run(&sandbox, caught.seed, Some(bug), true));
    assert_eq!(first.violation(), caught.violation());
    first.assert_same_as(&second);
}

#[test]
fn planted_skipped_sync_is_caught_and_replayed() {
    catch_and_replay(Bug::SkippedSync, &["Lost"]);
}

#[test]
fn planted_stale_read_is_caught_and_replayed() {
    catch_and_replay(Bug::StaleRead, &["Stale"]);
}

#[test]
fn planted_doubled_retry_is_caught_and_replayed() {
    catch_and_replay(Bug::DoubledRetry, &["Doubled"]);
}

#[test]
fn planted_surviving_value_is_caught_and_replayed() {
    catch_and_replay(Bug::SurvivingValue, &["Unerased"]);
}

#[test]
fn planted_stale_view_is_caught_and_replayed() {
    catch_and_replay(Bug::StaleView, &["Misjudged"]);
}
