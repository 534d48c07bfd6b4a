//! A randomised simulation. It runs the real journal, Raft, sealing and cross-chain commits, and
//! injects faults into their disks, network and clocks.
//!
//! A seed determines the cluster, the clients' requests and the faults. It does not determine
//! thread scheduling or Raft's random timeouts, so a failure may take several runs to reproduce.

mod clients;
mod crossings;
mod erasures;
mod history;
mod life;
mod machine;
mod network;
mod world;

use std::{collections::BTreeMap, panic, sync::Once, thread};

use parking_lot::Mutex;
use selvage_testkit::seeds;
use tokio::runtime;

use self::{
    history::Violation,
    machine::Syncs,
    world::{Trial, World},
};

#[test]
fn no_seed_loses_doubles_or_forks_anything_and_progress_resumes() {
    let (mut total, mut failures) = (BTreeMap::<_, usize>::new(), 0);
    for seed in seeds(0..16) {
        let trial = Trial::run(seed, Syncs::Honest);
        for (what, count) in trial.tally {
            *total.entry(what).or_default() += count;
        }
        if let Err(violation) = trial.verdict {
            failures += 1;
            println!("SELVAGE_SEEDS={seed}: {violation:?}\n  {}", trial.story.join("\n  "));
        }
    }
    println!("{total:#?}");
    assert_eq!(failures, 0);
}

#[test]
fn journal_that_acknowledges_without_a_sync_is_caught() {
    // With more replicas or segments, a missing sync mostly shows up as damage that stops a
    // replica, and not as a lost event.
    let mut plain = (0..1000).filter(|seed| World::new(*seed, Syncs::Skipped).is_plain());
    assert!(plain.any(|seed| {
        let verdict = Trial::run(seed, Syncs::Skipped).verdict;
        println!("seed {seed}: {verdict:?}");
        matches!(verdict, Err(Violation::Lost(_)))
    }));
}

/// The first panic on the threads of each name. In a test, Raft and the supervisor survive a panic,
/// but it would abort a release build.
static PANICS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

impl Trial {
    fn run(seed: u64, syncs: Syncs) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                let name = thread::current().name().unwrap_or_default().into();
                PANICS.lock().entry(name).or_insert(panic.to_string());
                usual(panic);
            }));
        });
        let name = format!("seed {seed}, {syncs:?}");
        let thread = thread::Builder::new().name(name.clone()).spawn(move || {
            let mut runtime = runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).thread_name(&name).build();
            runtime.unwrap().block_on(async {
                let trial = World::new(seed, syncs).run().await;
                let panic = PANICS.lock().remove(&name).map(Violation::Panicked);
                Self { verdict: panic.map_or(trial.verdict, Err), ..trial }
            })
        });
        thread.unwrap().join().unwrap()
    }
}
