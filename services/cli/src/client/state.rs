//! The `selvage state` commands.

use std::time::Duration;

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use selvage_client::rest::{self, AsOf, Chain, StateRow};
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    client::{
        exit::Exit,
        print::{self, Event, OutputArgs, property},
    },
    server::ChainArgs,
};

const EVENTS: &str = "events";
/// How long to wait for the ordering service to report the Committer's status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show an entity's latest committed event and its version, or a key of any namespace
    #[command(after_help = "Examples:
  selvage state get PALLET-1
  selvage state get PALLET-1 --json | jq .version

It exits with 5 if the state is behind the chain, and the Committer is stalled or unreachable.")]
    Get {
        /// The id of the entity, or the key
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        key: String,
        #[command(flatten)]
        source: Source,
    },
    /// List entities, or the keys of any namespace, in sorted order
    #[command(after_help = "Examples:
  selvage state list --prefix PALLET-
  selvage state list --namespace accounts --limit 20 --json")]
    List {
        /// List only keys that start with this text
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        prefix: String,
        /// Stop after this many keys
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        source: Source,
    },
}

#[derive(Args)]
pub(super) struct Source {
    /// The namespace to read
    #[arg(long, value_name = "NAME", default_value = EVENTS)]
    namespace: String,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
    /// Ask the Committer's query service at this URL directly [default: ask through --url]
    #[arg(long, value_name = "URL", env = "SELVAGE_QUERY_URL")]
    query_url: Option<String>,
    /// The API key for the query service [default: --api-key]
    #[arg(long, value_name = "KEY", env = "SELVAGE_QUERY_API_KEY", hide_env_values = true)]
    query_api_key: Option<String>,
}

#[derive(Serialize)]
struct Found<'a> {
    #[serde(flatten)]
    row: &'a StateRow,
    #[serde(flatten)]
    as_of: Option<&'a AsOf>,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Get { key, source } => source.get(&key).await,
            Self::List { prefix, limit, source } => source.list(&prefix, limit).await,
        }
    }
}

impl Source {
    fn chain(&self) -> anyhow::Result<Chain> {
        let mut server = self.target.server.clone();
        server.url = self.query_url.clone().unwrap_or(server.url);
        server.api_key = self.query_api_key.clone().or(server.api_key);
        Ok(server.client()?.chain(&self.target.chain))
    }

    async fn get(&self, key: &str) -> anyhow::Result<Exit> {
        let (row, as_of) = match self.chain()?.state_row_as_of(&self.namespace, key).await {
            Ok(found) => found,
            // If the state is stale, the key may be in a block that has not been committed yet.
            Err(error)
                if error.status() == Some(404) && self.warn_if_stale(error.as_of()).await =>
            {
                return Ok(Exit::Retry);
            }
            Err(error) => return Err(explained(error)),
        };
        let mut rows = vec![
            property("key", &row.key),
            property("version", row.version),
            property("value", value(&row)),
        ];
        if let Some(as_of) = &as_of {
            rows.extend(as_of.chain.iter().map(|chain| property("chain", chain)));
            rows.push(property("height", as_of.height));
        }
        self.style.show(&Found { row: &row, as_of: as_of.as_ref() }, rows)?;
        Ok(if self.warn_if_stale(as_of).await { Exit::Retry } else { Exit::Success })
    }

    /// Prints an error and returns `true` if the state is behind the chain and the Committer is not
    /// catching up. Only the ordering service knows that. The user may not have access to it, so a
    /// failure to ask is ignored.
    async fn warn_if_stale(&self, as_of: Option<AsOf>) -> bool {
        let (Some(AsOf { height, .. }), Ok(chain)) = (as_of, self.target.chain()) else {
            return false;
        };
        let Ok(Ok(status)) = timeout(STATUS_TIMEOUT, chain.status()).await else { return false };
        let blocks = status.stats.total_blocks;
        let broken = status.committer.filter(|it| !it.state.is_working() && height < blocks);
        if let Some(committer) = broken {
            eprintln!(
                "error: the state may be out of date: it is at height {height}, the chain has \
                 {blocks} blocks, and its Committer is {}",
                committer.state
            );
        }
        broken.is_some()
    }

    async fn list(&self, prefix: &str, limit: Option<usize>) -> anyhow::Result<Exit> {
        let (chain, mut left, mut cursor) =
            (self.chain()?, limit.unwrap_or(usize::MAX), None::<String>);
        loop {
            let page = chain.state_page_as_of(&self.namespace, prefix, cursor.as_deref()).await;
            let (mut page, as_of) = page.map_err(explained)?;
            page.rows.truncate(left);
            left -= page.rows.len();
            self.show(&page.rows, cursor.is_none())?;
            cursor = page.next_cursor.filter(|_| left > 0);
            if cursor.is_none() {
                return Ok(if self.warn_if_stale(as_of).await {
                    Exit::Retry
                } else {
                    Exit::Success
                });
            }
        }
    }

    fn show(&self, rows: &[StateRow], is_first: bool) -> anyhow::Result<()> {
        if self.style.json {
            return rows.iter().try_for_each(print::json);
        }
        if self.namespace != EVENTS {
            let cells = |it: &StateRow| {
                [it.key.clone(), it.version.to_string(), print::truncate(&value(it))]
            };
            return print::table(
                is_first.then_some(["KEY", "VERSION", "VALUE"]),
                rows.iter().map(cells),
            );
        }
        let cells = |row: &StateRow| {
            let (time, details, kind) = match Event::parse(&row.value) {
                Ok(event) => (event.time(), event.details(), event.event_type),
                Err(_) => (String::new(), print::truncate(&value(row)), String::new()),
            };
            [row.key.clone(), row.version.to_string(), time, kind, details]
        };
        let header = ["ENTITY", "VERSION", "TIME", "TYPE", "DETAILS"];
        print::table(is_first.then_some(header), rows.iter().map(cells))
    }
}

fn value(row: &StateRow) -> String {
    match &*row.value_encoding {
        "hex" => format!("0x{}", row.value.get().trim_matches('"')),
        _ => row.value.get().into(),
    }
}

/// Adds advice to the errors that come from asking the wrong server. An ordering service of release
/// 0.1.0 has no state routes, so it answers with a plain 404.
fn explained(error: rest::Error) -> anyhow::Error {
    match &error {
        rest::Error::Refused(refusal) if refusal.message == "Not Found" => anyhow::anyhow!(
            "this server has no state; name the query service of the chain's Committer with \
             --query-url or SELVAGE_QUERY_URL"
        ),
        rest::Error::Refused(refusal) if refusal.status_code == 501 => {
            anyhow::anyhow!("{refusal}; or name a query service with --query-url")
        }
        rest::Error::Refused(refusal) if refusal.status_code == 409 => anyhow::anyhow!(
            "{refusal}; name that chain with --chain, or another query service with --query-url"
        ),
        _ => error.into(),
    }
}
