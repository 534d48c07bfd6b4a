//! The `selvage entity lineage` command.

use std::collections::HashMap;

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser, value_parser};
use selvage_client::rest::{Direction, LineageEntity, LineageLink, LineagePage, LineageQuery};
use serde::Serialize;

use crate::{
    client::{
        exit::Exit,
        patience::PatienceArgs,
        print::{self, Event},
    },
    server::ChainArgs,
};

/// The most links that the server puts in one page.
const PAGE_LINKS_MAX: u64 = 1000;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage entity lineage LOT-007
  selvage entity lineage PALLET-9 --direction back --depth 2
  selvage entity lineage LOT-007 --json | jq -r '[.entity_id, .details.place] | @tsv'
  selvage entity lineage LOT-007 --format dot | dot -Tsvg > lot.svg

It follows the inputs of committed events that have not been corrected, and lists each entity once,
nearest first. It exits with 3 if the entity has no committed event and is no event's input.")]
pub(super) struct Lineage {
    /// The id of the entity to start from
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    entity_id: String,
    /// Which way to follow the links
    #[arg(long, default_value = "forward")]
    direction: Way,
    /// Follow at most this many links in a row [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    depth: Option<u64>,
    /// The output format
    #[arg(long, default_value = "table")]
    format: Output,
    /// Short for --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    patience: PatienceArgs,
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Way {
    /// To what was made from the entity
    Forward,
    /// To what the entity was made from
    Back,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    /// A table for people, in which long details are cut short
    Table,
    /// One entity per line as JSON, with the link that first reached it
    Jsonl,
    /// A graph of all the links, for Graphviz
    Dot,
}

/// An entity, and the link that first reached it.
#[derive(Serialize)]
struct Reached<'a> {
    #[serde(flatten)]
    entity: &'a LineageEntity,
    link: &'a LineageLink,
}

impl Lineage {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let (chain, format) =
            (self.target.chain()?, if self.json { Output::Jsonl } else { self.format });
        let (direction, heading) = match self.direction {
            Way::Forward => (Direction::Forward, "MADE FROM"),
            Way::Back => (Direction::Back, "WENT INTO"),
        };
        let mut query = LineageQuery {
            direction,
            depth: self.depth,
            limit: Some(PAGE_LINKS_MAX),
            cursor: None,
        };
        let mut header = Some(["DEPTH", "ENTITY", heading, "LAST EVENT", "OCCURRED", "DETAILS"]);
        let last_page = loop {
            let page =
                self.patience.retry(async || chain.lineage(&self.entity_id, &query).await).await?;
            match format {
                Output::Dot => print_graph(&page, query.cursor.is_none())?,
                Output::Jsonl => reached(&page).try_for_each(|it| print::json(&it))?,
                Output::Table if page.entities.is_empty() => {}
                Output::Table => {
                    let rows: Result<Vec<_>, _> = reached(&page).map(row).collect();
                    print::table(header.take(), rows?)?;
                }
            }
            match page.next_cursor {
                Some(cursor) => query.cursor = Some(cursor),
                None => break page,
            }
        };
        if last_page.has_deeper {
            eprintln!("note: there are more links beyond this --depth");
        } else if last_page.links.is_empty() && query.cursor.is_none() {
            eprintln!("note: {:?} has no links in this --direction", self.entity_id);
        }
        Ok(Exit::Success)
    }
}

fn reached(page: &LineagePage) -> impl Iterator<Item = Reached<'_>> {
    let mut first_links = HashMap::new();
    for link in &page.links {
        let far = if page.direction == Direction::Forward { &link.to } else { &link.from };
        first_links.entry(far).or_insert(link);
    }
    let entities = page.entities.iter();
    entities.filter_map(move |entity| {
        Some(Reached { entity, link: first_links.get(&entity.entity_id).copied()? })
    })
}

fn row(Reached { entity, link }: Reached) -> serde_json::Result<[String; 6]> {
    let last = entity.last.as_ref().map(Event::parse).transpose()?;
    let (occurred, kind) = last.map(|it| (it.occurred(), it.event_type)).unwrap_or_default();
    let near = if link.to == entity.entity_id { &link.from } else { &link.to };
    let details = print::entity_details(entity.details.as_ref());
    Ok([entity.depth.to_string(), entity.entity_id.clone(), near.clone(), kind, occurred, details])
}

/// Prints one page's part of the graph. Arrows lead from an input to what was made from it.
fn print_graph(page: &LineagePage, is_first: bool) -> anyhow::Result<()> {
    if is_first {
        print::line("digraph lineage {\n  rankdir=LR;\n  node [shape=box];")?;
        let start = &page.entity_id;
        print::line(format!("  {} [label={}, style=bold];", node(start), label(&[start])))?;
    }
    for LineageEntity { entity_id, last, .. } in &page.entities {
        let last = last.as_ref().map(Event::parse).transpose()?;
        let lines =
            Vec::from_iter([entity_id].into_iter().chain(last.as_ref().map(|it| &it.event_type)));
        print::line(format!("  {} [label={}];", node(entity_id), label(&lines)))?;
    }
    for LineageLink { from, to, event_type, .. } in &page.links {
        print::line(format!("  {} -> {} [label={}];", node(from), node(to), label(&[event_type])))?;
    }
    if page.next_cursor.is_none() { print::line("}") } else { Ok(()) }
}

/// Returns the name of an entity's node, which differs for different ids.
fn node(id: &str) -> String {
    format!("\"{}\"", print::escape_controls(&id.replace('\\', r"\\")).replace('"', "\\\""))
}

/// Returns a label that shows `lines` as they are. Graphviz would read a backslash as the start of an
/// escape such as `\N`, and an ampersand as the start of an HTML entity.
fn label(lines: &[&String]) -> String {
    let escaped = |line: &&String| {
        print::escape_controls(line).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", Vec::from_iter(lines.iter().map(escaped)).join(r"\n"))
}
