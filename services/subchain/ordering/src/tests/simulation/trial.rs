//! Running one seed in a sandboxed process, and reading its report.

use std::{env, fmt, panic};

use selvage_testkit::{Bug, Sandbox};
use tokio::runtime;

use super::{
    report::{self, TRACE},
    violation::Violation,
    world::World,
};

/// The test that calls [`run_here`] if it finds itself in a sandbox.
const ENTRY: &str = "tests::simulation::no_seed_violates_a_guarantee";

/// Simulates `seed` in this process, and then ends the process.
pub(super) fn run_here(seed: u64) -> ! {
    // In a test, Raft and the supervisor would survive a panic, but it aborts a release build.
    panic::set_hook(Box::new(|panic| report::fail(Violation::Panicked(panic.to_string()))));
    let runtime = runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { World::new(seed).run().await });
    report::pass()
}

/// A finished run of one seed.
pub(super) struct Trial {
    pub(super) seed: u64,
    report: String,
}

impl Trial {
    pub(super) fn run(sandbox: &Sandbox, seed: u64, bug: Option<Bug>, is_traced: bool) -> Self {
        let mut command = sandbox.test(ENTRY, seed);
        command.envs(bug.map(|bug| (Bug::VARIABLE, format!("{bug:?}"))));
        let output = command.envs(is_traced.then_some((TRACE, "1"))).output().unwrap();
        let mut trial = Self { seed, report: String::from_utf8_lossy(&output.stdout).into() };
        if trial.violation().is_none() && !trial.counts().any(|it| it == "seed passed") {
            let errors = String::from_utf8_lossy(&output.stderr);
            trial.report +=
                &format!("violation - the process ended with {}\n{errors}", output.status);
        }
        trial
    }

    /// Returns the texts of the report's lines of one kind.
    pub(super) fn lines(&self, kind: &str) -> impl Iterator<Item = &str> {
        let of_kind = self.report.lines().filter_map(move |line| line.strip_prefix(kind));
        of_kind.filter_map(|line| line.splitn(3, ' ').nth(2))
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = &str> {
        self.lines("count")
    }

    pub(super) fn violation(&self) -> Option<&str> {
        self.lines("violation").next()
    }

    /// Panics at the first line in which the reports of two runs differ.
    pub(super) fn assert_same_as(&self, other: &Self) {
        let [ours, theirs] = [self, other].map(|it| it.report.lines().chain(["the end"]));
        for (number, (ours, theirs)) in (1..).zip(ours.zip(theirs)) {
            assert_eq!(ours, theirs, "two runs of seed {} differ at line {number}", self.seed);
        }
    }
}

/// Shows the report without its counts, and the command that replays it in the same kind of build.
impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed;
        writeln!(f, "Seed {seed}:")?;
        for line in self.report.lines().skip_while(|line| !line.starts_with("story")) {
            if !line.starts_with("count") {
                writeln!(f, "  {line}")?;
            }
        }
        write!(f, "To replay it: {TRACE}=1 ")?;
        // Cargo chooses other features of the dependencies for one crate than for the workspace.
        if env::var_os("SELVAGE_MAKE_SIMULATE").is_some() {
            writeln!(f, "make simulate SEEDS={seed}")
        } else {
            writeln!(f, "SELVAGE_SEEDS={seed} cargo test --workspace --lib no_seed -- --nocapture")
        }
    }
}
