//! The `selvage event` commands.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, Subcommand, ValueEnum};
use selvage_client::rest::{self, Outcome, Status};
use selvage_config::Interval;
use selvage_import::{RetryPolicy, send::EventInput};

use crate::{
    arguments::{ArgumentError, pair},
    client::{
        exit::Exit,
        export::Export,
        forward::Forward,
        import::Import,
        key,
        print::{Notices, OutputArgs, property},
        search::Search,
        summary::Summary,
    },
    server::ChainArgs,
};

/// How long `send` retries a failed request. This is long enough for a leader election.
const RETRY_TIME: Duration = Duration::from_secs(5);
const TIMEOUT_MAX: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Send one event, and show its outcome
    Send(SendArgs),
    /// Show the outcome of an event
    Status(StatusArgs),
    /// Find events by their details, entity, type, sender or time
    Search(Search),
    /// Count events by type, and by hour or day
    Summary(Summary),
    /// Import the rows of a CSV file, a workbook or a JSON file as events
    Import(Import),
    /// Export a chain's events with their outcomes, as JSON Lines, CSV or a workbook
    Export(Export),
    /// Deliver a chain's events to a webhook, as signed CloudEvents
    Forward(Forward),
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  selvage event send PALLET-1 packed weight=412.5 lot=007
  selvage event send PALLET-1 shipped --id erp-4711 --expected-version 0
  selvage event send PALLET-2 packed --details '{"items": [1, 2]}' --key erp.key --json

It exits with 1 if the event is refused, rejected or in conflict, and with 5 if the time runs out."#)]
pub(super) struct SendArgs {
    /// The id of the thing that the event is about, such as PALLET-1
    entity_id: String,
    /// What happened to it, such as packed
    event_type: String,
    /// The event's details. 412.5 becomes a number and true a boolean; 007 and anything else stays
    /// text
    #[arg(value_name = "NAME=VALUE", value_parser = pair("weight=412.5"))]
    pairs: Vec<(String, String)>,
    /// The event's details, as a JSON object
    #[arg(long, value_name = "JSON")]
    details: Option<String>,
    /// The event's id. Sending again with the same id does not record the event twice [default:
    /// random]
    #[arg(long)]
    id: Option<String>,
    /// Commit the event only if the entity is at this version or, with `new`, has no events yet
    #[arg(long, value_name = "N|new")]
    expected_version: Option<String>,
    /// When the event happened, such as 2026-03-01T08:30:00Z
    #[arg(long, value_name = "TIME")]
    occurred_at: Option<String>,
    /// Sign the event with the private key in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Wait until the event has reached this stage
    #[arg(long, value_name = "STAGE", default_value = "committed")]
    wait: Wait,
    #[command(flatten)]
    answer: OutcomeArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event status erp-4711
  selvage event status erp-4711 --wait committed --json

It exits with 1 if the event is rejected or in conflict, and with 3 if the chain has no such event.")]
pub(super) struct StatusArgs {
    /// The id of the event
    event_id: String,
    /// Wait until the event has reached this stage
    #[arg(long, value_name = "STAGE", default_value = "accepted")]
    wait: Wait,
    #[command(flatten)]
    answer: OutcomeArgs,
}

#[derive(Args)]
struct OutcomeArgs {
    /// How long to wait for that stage, up to 60s
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = timeout)]
    timeout: Duration,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wait {
    /// The event is stored durably
    Accepted,
    /// The event is in a block, or has been rejected
    Ordered,
    /// The chain's Committer has given the event its final status
    Committed,
}

fn timeout(text: &str) -> Result<Duration, ArgumentError> {
    let Interval(time) = text.parse::<Interval>()?;
    if time <= TIMEOUT_MAX { Ok(time) } else { Err(ArgumentError::LongTimeout) }
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Send(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::Search(command) => command.run().await,
            Self::Summary(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Forward(command) => command.run().await,
        }
    }
}

impl Wait {
    fn stage(self) -> Option<rest::Wait> {
        match self {
            Self::Accepted => None,
            Self::Ordered => Some(rest::Wait::Ordered),
            Self::Committed => Some(rest::Wait::Committed),
        }
    }
}

impl SendArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let Self { entity_id, event_type, pairs, details, expected_version, occurred_at, .. } =
            self;
        let event = EventInput {
            entity_id,
            event_type,
            details,
            pairs,
            event_id: self.id,
            expected_version,
            occurred_at,
        };
        let (chain, notices) = (self.answer.target.chain()?, Notices::new());
        let event =
            event.prepare(&chain, self.key.as_deref().map(key::read).transpose()?.as_ref())?;
        let policy = RetryPolicy {
            timeout: RETRY_TIME.min(self.answer.timeout),
            notify: &|it| notices.notify(it),
        };
        let sent = event.send(&chain, self.wait.stage(), self.answer.timeout, policy).await;
        let outcome =
            sent.with_context(|| format!("the event {} was not acknowledged", event.id))?;
        self.answer.show(&outcome, self.wait)
    }
}

impl StatusArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let (chain, id) = (self.answer.target.chain()?, self.event_id);
        let wait = self.wait.stage().map(|stage| (stage, self.answer.timeout));
        let Some(outcome) = chain.outcomes(&[&id], wait).await?.pop().flatten() else {
            eprintln!("error: the chain {} has no event {id:?}", chain.name());
            return Ok(Exit::NotFound);
        };
        self.answer.show(&outcome, self.wait)
    }
}

impl OutcomeArgs {
    fn show(&self, outcome: &Outcome, wait: Wait) -> anyhow::Result<Exit> {
        let Outcome {
            event_id, status, message, block, index, group_id, duplicate, success, ..
        } = outcome;
        let mut rows = vec![property("event", event_id), property("status", status)];
        rows.extend(
            block.zip(*index).map(|(block, at)| property("block", format!("{block}, entry {at}"))),
        );
        rows.extend(group_id.iter().map(|id| property("group", id)));
        rows.extend(outcome.corrected_by.iter().map(|id| property("corrected by", id)));
        rows.push(property("message", message));
        rows.extend(
            duplicate.filter(|it| *it).map(|_| property("duplicate", "it was sent before")),
        );
        self.style.show(outcome, rows)?;
        let advice = match (status, wait) {
            _ if !success => return Ok(Exit::Failure),
            (Status::Pending, Wait::Ordered | Wait::Committed) => "it is not in a block yet",
            (Status::Ordered, Wait::Committed) if !outcome.lacks_committer() => {
                "the chain's Committer has not decided it yet"
            }
            _ => return Ok(Exit::Success),
        };
        eprintln!("error: the event is recorded, but {advice}");
        Ok(Exit::Retry)
    }
}
