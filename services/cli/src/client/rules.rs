//! The `selvage rules` commands, which need no server.

mod events;

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use selvage_config::{
    Ordering,
    settings::{self, Sources},
};
use selvage_event::SYSTEM_ENTITY;
use selvage_rules::{
    Certifier,
    offline::{Example, Expectation, Rehearsal},
};
use serde::Serialize;

use crate::client::{
    exit::Exit,
    print::{self, OutputArgs, escape_controls},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check certification rules, and run them on example events or on an export
    Test(Test),
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  selvage rules test rules.yaml
  selvage rules test rules.yaml examples.jsonl
  selvage event export > all.jsonl && selvage rules test rules.yaml all.jsonl

The events are judged in order, starting from an empty chain. An example is an event as you would
send it. It may also have "expect": "rejected", a part of the expected "message", "now",
"submitted_by", "organisation", and the name of an atomic "group".

It lists each event that does not get the verdict that it expects, and then exits with 1. An event
without "expect" or "message" expects to be accepted."#)]
pub(super) struct Test {
    /// A settings file with a `certification` section, as for `selvage dev --config`
    file: PathBuf,
    /// Files of example events or exports, as JSON or JSON Lines
    events: Vec<PathBuf>,
    /// List every event, and not only those with an unexpected verdict
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    style: OutputArgs,
}

/// The verdict on one event, as `--json` prints it.
#[derive(Serialize)]
struct Verdict<'a> {
    event_id: &'a str,
    entity_id: &'a str,
    status: &'static str,
    message: Option<&'a str>,
    as_expected: bool,
}

#[derive(Default)]
struct Totals {
    events: u64,
    unexpected: u64,
    /// How many events each message has rejected.
    rejected: BTreeMap<String, u64>,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let Self::Test(test) = self;
        test.run()
    }
}

impl Test {
    fn run(&self) -> anyhow::Result<Exit> {
        let sources = Sources { file: Some(self.file.clone()), ..Sources::default() };
        let (config, _): (Ordering, _) = settings::load("ordering", &sources)?;
        let certifier = Certifier::new(&config.certification)?;
        ensure!(!certifier.is_default(), "{} has no certification settings", self.file.display());
        if self.events.is_empty() {
            eprintln!("The rules are valid. To run them, also name a file of events.");
            return Ok(Exit::Success);
        }
        // The first pass finds the entities whose events must be kept for a correction.
        let mut corrected = HashSet::new();
        self.for_each(&config.chain, |Example { event, .. }| {
            corrected.extend(event.correction.map(|_| event.entity));
            Ok(())
        })?;
        let (mut rehearsal, mut totals) =
            (Rehearsal::new(&certifier, corrected), Totals::default());
        let mut group = Vec::<Example>::new();
        self.for_each(&config.chain, |next| {
            if group.last().is_some_and(|last| last.group.is_none() || last.group != next.group) {
                self.judge(&mut rehearsal, &mem::take(&mut group), &mut totals)?;
            }
            let is_new = group.iter().all(|member| member.event.entity != next.event.entity);
            ensure!(is_new, "an atomic group may have each entity_id only once");
            group.extend(Some(next).filter(|it| it.event.entity != SYSTEM_ENTITY));
            Ok(())
        })?;
        self.judge(&mut rehearsal, &group, &mut totals)?;
        totals.print();
        Ok(if totals.unexpected == 0 { Exit::Success } else { Exit::Failure })
    }

    fn for_each(
        &self,
        chain: &str,
        mut each: impl FnMut(Example) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut count = 0;
        let mut read = |path: &Path| {
            events::for_each(path, chain, &mut count, &mut each)
                .with_context(|| path.display().to_string())
        };
        self.events.iter().try_for_each(|path| read(path))
    }

    /// Judges one event or atomic group, and prints the verdicts.
    fn judge(
        &self,
        rehearsal: &mut Rehearsal,
        group: &[Example],
        totals: &mut Totals,
    ) -> anyhow::Result<()> {
        let message = rehearsal.submit(group).err().map(|rejection| rejection.to_string());
        for Example { event, expectation, .. } in group {
            let as_expected = match (expectation, &message) {
                (Expectation::Accepted, None) => true,
                (Expectation::Rejected(part), Some(message)) => message.contains(part),
                _ => false,
            };
            totals.events += 1;
            totals.unexpected += u64::from(!as_expected);
            message.iter().for_each(|it| *totals.rejected.entry(it.clone()).or_default() += 1);
            let status = if message.is_some() { "rejected" } else { "accepted" };
            let (event_id, entity_id, message) = (&*event.id, &*event.entity, message.as_deref());
            if as_expected && !self.all {
                continue;
            } else if self.style.json {
                print::json(&Verdict { event_id, entity_id, status, message, as_expected })?;
                continue;
            }
            let reason = message.map(|it| format!(": {it}")).unwrap_or_default();
            let expected = match expectation {
                Expectation::Rejected(part) if !as_expected && part.is_empty() => {
                    " (expected a rejection)".into()
                }
                Expectation::Rejected(part) if !as_expected => {
                    format!(" (expected a rejection with '{part}')")
                }
                _ => String::new(),
            };
            print::line(escape_controls(&format!(
                "{event_id} of {entity_id} is {status}{reason}{expected}"
            )))?;
        }
        Ok(())
    }
}

impl Totals {
    fn print(&self) {
        let Self { events, unexpected, rejected } = self;
        let count: u64 = rejected.values().sum();
        eprintln!("events: {events}, rejected: {count}, not as expected: {unexpected}");
        for (message, count) in rejected {
            eprintln!("{count:>7}  {}", escape_controls(message));
        }
    }
}
