//! The `selvage event` commands.

use clap::{Args, Subcommand};
use selvage_import::send::EventInput;

use crate::{
    arguments::pair,
    client::{
        correct::{Correct, Void},
        erase::Erase,
        exit::Exit,
        export::Export,
        forward::Forward,
        import::Import,
        rejections::Rejections,
        search::Search,
        submission::{OutcomeArgs, SubmissionArgs, Wait, report_unknown},
        summary::Summary,
    },
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Send one event, and show its outcome
    Send(SendArgs),
    /// Replace a committed event by one with the right values
    Correct(Correct),
    /// Withdraw a committed event that should not have been sent
    Void(Void),
    /// Erase the erasable values of events, for good
    Erase(Box<Erase>),
    /// Show the outcome of an event
    Status(StatusArgs),
    /// List the events that the chain has rejected, newest first
    Rejections(Rejections),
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
  selvage event send PALLET-3 merged --input PALLET-1 --input PALLET-2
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
    /// When the event happened, such as 2026-03-01T08:30:00Z
    #[arg(long, value_name = "TIME")]
    occurred_at: Option<String>,
    /// An entity that this one was made from, by a split, a merge or a repacking. May be repeated
    #[arg(long = "input", value_name = "ENTITY")]
    inputs: Vec<String>,
    #[command(flatten)]
    submission: SubmissionArgs,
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

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Send(command) => command.run().await,
            Self::Correct(command) => command.run().await,
            Self::Void(command) => command.run().await,
            Self::Erase(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::Rejections(command) => command.run().await,
            Self::Search(command) => command.run().await,
            Self::Summary(command) => command.run().await,
            Self::Import(command) => command.run().await,
            Self::Export(command) => command.run().await,
            Self::Forward(command) => command.run().await,
        }
    }
}

impl SendArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let Self { entity_id, event_type, pairs, details, occurred_at, inputs, submission } = self;
        let rest = EventInput::default();
        let event =
            EventInput { entity_id, event_type, details, pairs, occurred_at, inputs, ..rest };
        submission.send(event).await
    }
}

impl StatusArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let (chain, id) = (self.answer.target.chain()?, self.event_id);
        let wait = self.wait.stage().map(|stage| (stage, self.answer.timeout));
        let Some(outcome) = chain.outcomes(&[&id], wait).await?.pop().flatten() else {
            return Ok(report_unknown(&chain, &id));
        };
        self.answer.show(&outcome, self.wait)
    }
}
