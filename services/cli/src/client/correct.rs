//! The commands `selvage event correct` and `selvage event void`.

use clap::{ArgGroup, Args};
use selvage_import::correct::{self, Changes};

use crate::{
    arguments::pair,
    client::{
        exit::Exit,
        submission::{SubmissionArgs, report_unknown},
    },
};

#[derive(Args)]
#[command(group = ArgGroup::new("changes").required(true).multiple(true))]
#[command(after_help = "Examples:
  selvage event correct erp-4711 weight=421.5
  selvage event correct erp-4711 --type received --remove weigth --occurred-at 2026-03-01T08:30:00Z
  selvage event correct erp-4712 --input LOT-008

The correction is a new event, which has the original's entity, type, details, time and inputs except
for what you change. The original stays in its block. To correct it again, name the correction.

It exits with 1 if the correction is rejected, and with 3 if the chain has no such event.")]
pub(super) struct Correct {
    /// The id of the committed event to replace
    event_id: String,
    /// A detail to change or add. One that was text stays text
    #[arg(value_name = "NAME=VALUE", value_parser = pair("weight=421.5"), group = "changes")]
    pairs: Vec<(String, String)>,
    /// Details to change or add, as a JSON object
    #[arg(long, value_name = "JSON", group = "changes")]
    details: Option<String>,
    /// A detail that the original should not have had. May be repeated
    #[arg(long, value_name = "NAME", group = "changes")]
    remove: Vec<String>,
    /// The right event type
    #[arg(long = "type", visible_alias = "event-type", value_name = "TYPE", group = "changes")]
    event_type: Option<String>,
    /// The right time of the event, such as 2026-03-01T08:30:00Z
    #[arg(long, value_name = "TIME", group = "changes")]
    occurred_at: Option<String>,
    /// An entity that this one was made from. Repeat it to list all, since it replaces the original's
    #[arg(long = "input", value_name = "ENTITY", group = "changes")]
    inputs: Vec<String>,
    /// The original should have had no inputs
    #[arg(long, conflicts_with = "inputs", group = "changes")]
    no_inputs: bool,
    #[command(flatten)]
    submission: SubmissionArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event void erp-4711
  selvage event void erp-4711 reason='scanned twice'

The entity is then as if the event had never been sent, but the event stays in its block. To put it
back, correct the void.

It exits with 1 if the void is rejected, and with 3 if the chain has no such event.")]
pub(super) struct Void {
    /// The id of the committed event to withdraw
    event_id: String,
    /// Details that explain the void. They do not become the entity's details
    #[arg(value_name = "NAME=VALUE", value_parser = pair("reason=duplicate"))]
    pairs: Vec<(String, String)>,
    #[command(flatten)]
    submission: SubmissionArgs,
}

impl Correct {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let Self { pairs, details, remove: removed, event_type, occurred_at, inputs, .. } = self;
        let inputs = (self.no_inputs || !inputs.is_empty()).then_some(inputs);
        let changes =
            Changes { is_void: false, event_type, details, pairs, removed, occurred_at, inputs };
        send(&self.event_id, changes, self.submission).await
    }
}

impl Void {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let changes = Changes { is_void: true, pairs: self.pairs, ..Changes::default() };
        send(&self.event_id, changes, self.submission).await
    }
}

async fn send(id: &str, changes: Changes, submission: SubmissionArgs) -> anyhow::Result<Exit> {
    let chain = submission.chain()?;
    match correct::original(&chain, id).await? {
        Some(original) => submission.send(changes.apply(&original)?).await,
        None => Ok(report_unknown(&chain, id)),
    }
}
