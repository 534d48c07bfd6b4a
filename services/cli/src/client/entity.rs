//! The `selvage entity` commands.

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use selvage_client::rest::Moment;

use crate::{
    client::{
        exit::Exit,
        lineage::Lineage,
        patience::PatienceArgs,
        print::{self, Event, OutputArgs, property},
        times::TimeArgs,
    },
    server::ChainArgs,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show an entity's details, version and latest event, now or as the chain had it earlier
    #[command(after_help = "Examples:
  selvage entity get PALLET-1
  selvage entity get PALLET-1 --as-of 2026-03-03T17:00:00+01:00
  selvage entity get PALLET-1 --as-of-block 120 --json | jq .details

The details are the latest value of each over all of the entity's events, with corrections applied.
It exits with 3 if the entity had no committed event at that point.")]
    Get(Get),
    /// List an entity's events, oldest first, each with its outcome
    #[command(after_help = "Examples:
  selvage entity trace PALLET-1
  selvage entity trace PALLET-1 --chain orders --json | jq .details

Only `committed` events have changed the entity's state. `ordered` means that no Committer has
given the event a final status yet.")]
    Trace(Trace),
    /// List what was made from an entity or what it was made from, and the state of each
    Lineage(Lineage),
}

#[derive(Args)]
pub(super) struct Get {
    /// The id of the entity
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    entity_id: String,
    /// Count only the events that the chain had recorded by this date or time. A date means the start
    /// of that day
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// Count only the events up to the end of this block
    #[arg(long, value_name = "NUMBER", conflicts_with = "as_of")]
    as_of_block: Option<u64>,
    #[command(flatten)]
    times: TimeArgs,
    #[command(flatten)]
    patience: PatienceArgs,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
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
        match self {
            Self::Get(command) => command.run().await,
            Self::Trace(command) => command.run().await,
            Self::Lineage(command) => command.run().await,
        }
    }
}

impl Get {
    async fn run(self) -> anyhow::Result<Exit> {
        let time = self.times.resolve("--as-of", self.as_of).map(Moment::Time);
        let moment = time.or(self.as_of_block.map(Moment::Block)).unwrap_or(Moment::Now);
        let chain = self.target.chain()?;
        let found =
            self.patience.retry(async || chain.entity(&self.entity_id, &moment).await).await?;
        let event = Event::parse(&found.state)?;
        let types = found.types.as_ref().map_or_else(
            || "(over the limit of 1,000)".into(),
            |types| {
                Vec::from_iter(types.iter().map(|(name, count)| format!("{count} {name}")))
                    .join(", ")
            },
        );
        let rows = [
            property("entity", &found.entity_id),
            property("version", found.version),
            property("event", event.id_with_corrections()),
            property("type", &event.event_type),
            property("occurred", event.occurred()),
            property("recorded", event.time()),
            property("block", format!("{}, entry {}", found.block, found.index)),
            property("details", print::entity_details(found.details.as_ref())),
            property("types", types),
        ];
        self.style.show(&found, rows)?;
        Ok(Exit::Success)
    }
}

impl Trace {
    async fn run(self) -> anyhow::Result<Exit> {
        let Self { entity_id, style, target } = self;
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
    let (time, id, details) = (event.time(), event.id_with_corrections(), event.details());
    let block = event.block.map_or_else(String::new, |block| block.to_string());
    let status = event.status.unwrap_or_default();
    [block, time, event.event_type, status, id, details]
}
