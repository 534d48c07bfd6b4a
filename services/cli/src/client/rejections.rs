//! The `selvage event rejections` command.

use clap::{Args, value_parser};
use selvage_client::rest::Rejection;
use selvage_import::export;

use crate::{
    client::{
        exit::Exit,
        print::{self, OutputArgs},
    },
    server::ChainArgs,
};

/// The most rejections that the server puts in one page.
const PAGE_MAX: u64 = 1000;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event rejections
  selvage event rejections --all --json

A chain keeps none of a rejected event's text, so the list has no entities, types or details.")]
pub(super) struct Rejections {
    /// Stop after this many events
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    limit: u64,
    /// List every rejected event
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Rejections {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let (chain, limit) = (self.target.chain()?, if self.all { u64::MAX } else { self.limit });
        let mut header = Some(["REJECTED", "EVENT", "SUBMITTER", "MESSAGE"]);
        let (mut count, mut cursor) = (0, None);
        loop {
            let page = chain.rejections(PAGE_MAX.min(limit - count), cursor.as_deref()).await?;
            count += page.rejections.len() as u64;
            if self.style.json {
                page.rejections.iter().try_for_each(print::json)?;
            } else if !page.rejections.is_empty() {
                print::table(header.take(), page.rejections.into_iter().map(row))?;
            }
            cursor = page.next_cursor;
            if cursor.is_none() || count >= limit {
                break;
            }
        }
        match cursor {
            Some(_) => eprintln!("note: there may be older rejections; --all lists every one"),
            None if count == 0 => eprintln!("note: there are no rejected events"),
            None => {}
        }
        Ok(Exit::Success)
    }
}

fn row(rejection: Rejection) -> [String; 4] {
    let Rejection { event_id, timestamp, submitted_by, organisation, message, .. } = rejection;
    let organisation = organisation.map(|it| format!(" ({it})")).unwrap_or_default();
    let submitter = submitted_by.unwrap_or_else(|| "-".into()) + &organisation;
    [export::time(&format!("{timestamp:.6}")), event_id, submitter, message]
}
