//! The arguments and the output that the commands share which send one event or show its outcome.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, ValueEnum};
use selvage_client::rest::{self, Chain, Outcome, Status};
use selvage_config::Interval;
use selvage_import::{RetryPolicy, send::EventInput};

use crate::{
    arguments::ArgumentError,
    client::{
        exit::Exit,
        key,
        print::{Notices, OutputArgs, property},
    },
    server::ChainArgs,
};

/// How long a failed request to send an event is retried. This is long enough for a leader election.
const RETRY_TIME: Duration = Duration::from_secs(5);
const TIMEOUT_MAX: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(super) struct SubmissionArgs {
    /// The new event's id. Sending again with the same id does not record the event twice [default:
    /// random]
    #[arg(long)]
    id: Option<String>,
    /// Commit the event only if the entity is at this version or, with `new`, has no events yet
    #[arg(long, value_name = "N|new")]
    expected_version: Option<String>,
    /// Make this detail's value erasable later, or with '*' those of all details. May be repeated
    #[arg(long, value_name = "NAME")]
    erasable: Vec<String>,
    /// Sign the event with the private key in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Wait until the event has reached this stage
    #[arg(long, value_name = "STAGE", default_value = "committed")]
    wait: Wait,
    #[command(flatten)]
    answer: OutcomeArgs,
}

impl SubmissionArgs {
    pub(super) fn chain(&self) -> anyhow::Result<Chain> {
        self.answer.target.chain()
    }

    /// Sends `event`, and shows its outcome.
    pub(super) async fn send(self, event: EventInput) -> anyhow::Result<Exit> {
        let (chain, notices) = (self.chain()?, Notices::new());
        let erasable = [self.erasable, event.erasable].concat();
        let event = EventInput {
            event_id: self.id,
            expected_version: self.expected_version,
            erasable,
            ..event
        };
        let key = self.key.as_deref().map(key::read).transpose()?;
        let policy = RetryPolicy {
            timeout: RETRY_TIME.min(self.answer.timeout),
            notify: &|it| notices.notify(it),
        };
        let event = event.prepare(&chain, key.as_ref(), policy).await?;
        let sent = event.send(&chain, self.wait.stage(), self.answer.timeout, policy).await;
        let outcome =
            sent.with_context(|| format!("the event {} was not acknowledged", event.id))?;
        self.answer.show(&outcome, self.wait)
    }
}

/// Says that `chain` has no event `id`.
pub(super) fn report_unknown(chain: &Chain, id: &str) -> Exit {
    eprintln!("error: the chain {} has no event {id:?}", chain.name());
    Exit::NotFound
}

#[derive(Args)]
pub(super) struct OutcomeArgs {
    /// How long to wait for that stage, up to 60s
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = timeout)]
    pub(super) timeout: Duration,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    pub(super) target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Wait {
    /// The event is stored durably
    Accepted,
    /// The event is in a block, or has been rejected
    Ordered,
    /// The chain's Committer has given the event its final status
    Committed,
}

pub(super) fn timeout(text: &str) -> Result<Duration, ArgumentError> {
    let Interval(time) = text.parse::<Interval>()?;
    if time <= TIMEOUT_MAX { Ok(time) } else { Err(ArgumentError::LongTimeout) }
}

impl Wait {
    pub(super) fn stage(self) -> Option<rest::Wait> {
        match self {
            Self::Accepted => None,
            Self::Ordered => Some(rest::Wait::Ordered),
            Self::Committed => Some(rest::Wait::Committed),
        }
    }
}

impl OutcomeArgs {
    pub(super) fn show(&self, outcome: &Outcome, wait: Wait) -> anyhow::Result<Exit> {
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
