//! The `selvage entity` commands.

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use crate::{
    client::{
        exit::Exit,
        print::{self, Event, OutputArgs},
    },
    server::ChainArgs,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List an entity's events, oldest first, each with its outcome
    #[command(after_help = "Examples:
  selvage entity trace PALLET-1
  selvage entity trace PALLET-1 --chain orders --json | jq .details

Only `committed` events have changed the entity's state. `ordered` means that no Committer has
given the event a final status yet.")]
    Trace(Trace),
}

#[derive(Args)]
pub(super) struct Trace {
    /// The id of the entity
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    entity_id: String,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let Self::Trace(Trace { entity_id, style, target }) = self;
        let chain = target.chain()?;
        let mut page = chain.trace(&entity_id, None).await?;
        if page.events.is_empty() {
            eprintln!(
                "error: the entity {entity_id:?} has no events on the chain {}",
                chain.name()
            );
            return Ok(Exit::NotFound);
        }
        let mut header = Some(["BLOCK", "TIME", "TYPE", "STATUS", "EVENT", "DETAILS"]);
        loop {
            if style.json {
                page.events.iter().try_for_each(print::json)?;
            } else {
                let events: Vec<_> =
                    page.events.iter().map(Event::parse).collect::<Result<_, _>>()?;
                print::table(header.take(), events.into_iter().map(row))?;
            }
            let Some(cursor) = page.next_cursor else { return Ok(Exit::Success) };
            page = chain.trace(&entity_id, Some(&cursor)).await?;
        }
    }
}

fn row(event: Event) -> [String; 6] {
    let (time, details) = (event.time(), event.details());
    let block = event.block.map_or_else(String::new, |block| block.to_string());
    let status = event.status.unwrap_or_default();
    [block, time, event.event_type, status, event.event_id, details]
}
