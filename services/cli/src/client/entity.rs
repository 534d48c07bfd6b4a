//! The `selvage entity` commands.

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};

use super::{
    Exit, Target,
    print::{self, Event, Style},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// List an entity's events, oldest first, each with its outcome
    #[command(after_help = "Examples:
  selvage entity trace PALLET-1
  selvage entity trace PALLET-1 --chain orders --json | jq .details

Only `committed` events have changed the entity's state. `ordered` means that no Committer has
answered for the event.")]
    Trace(Trace),
}

#[derive(Args)]
pub(super) struct Trace {
    /// The id of the entity
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    entity_id: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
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
            let Some(cursor) = page.next_cursor else { return Ok(Exit::Done) };
            page = chain.trace(&entity_id, Some(&cursor)).await?;
        }
    }
}

fn row(event: Event) -> [String; 6] {
    let (block, time, details) = (event.block.unwrap_or_default(), event.time(), event.details());
    let status = event.status.unwrap_or_default();
    [block.to_string(), time, event.event_type, status, event.event_id, details]
}
