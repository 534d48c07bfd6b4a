//! `selvage state`.

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use selvage_client::rest::{self, Chain, StateRow};

use super::{
    Exit, Target,
    print::{self, Event, Style, property},
};

const EVENTS: &str = "events";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show an entity's latest committed event and its version, or any namespace's key
    #[command(after_help = "Examples:
  selvage state get PALLET-1
  selvage state get PALLET-1 --json | jq .version")]
    Get {
        /// The entity, or the key
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        key: String,
        #[command(flatten)]
        source: Source,
    },
    /// List entities, or any namespace's keys, in order
    #[command(after_help = "Examples:
  selvage state list --prefix PALLET-
  selvage state list --namespace accounts --limit 20 --json")]
    List {
        /// Only keys that start so
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        prefix: String,
        /// Stop after so many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        source: Source,
    },
}

#[derive(Args)]
pub(super) struct Source {
    /// The namespace
    #[arg(long, value_name = "NAME", default_value = EVENTS)]
    namespace: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
    /// The query service of the chain's Committer [default: --url, as for `selvage dev`]
    #[arg(long, value_name = "URL", env = "SELVAGE_QUERY_URL")]
    query_url: Option<String>,
    /// An API key for that service [default: --api-key]
    #[arg(long, value_name = "KEY", env = "SELVAGE_QUERY_API_KEY", hide_env_values = true)]
    query_api_key: Option<String>,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Get { key, source } => source.get(&key).await?,
            Self::List { prefix, limit, source } => source.list(&prefix, limit).await?,
        }
        Ok(Exit::Done)
    }
}

impl Source {
    fn chain(&self) -> anyhow::Result<Chain> {
        let mut server = self.target.server.clone();
        server.url = self.query_url.clone().unwrap_or(server.url);
        server.api_key = self.query_api_key.clone().or(server.api_key);
        Ok(server.client()?.chain(&self.target.chain))
    }

    async fn get(&self, key: &str) -> anyhow::Result<()> {
        let row = self.chain()?.state_row(&self.namespace, key).await.map_err(explained)?;
        let rows = [
            ("key", row.key.clone()),
            ("version", row.version.to_string()),
            ("value", value(&row)),
        ];
        self.style.show(&row, rows.map(|(name, value)| property(name, value)))
    }

    async fn list(&self, prefix: &str, limit: Option<usize>) -> anyhow::Result<()> {
        let (chain, mut left, mut cursor) =
            (self.chain()?, limit.unwrap_or(usize::MAX), None::<String>);
        loop {
            let page = chain.state_page(&self.namespace, prefix, cursor.as_deref()).await;
            let mut page = page.map_err(explained)?;
            page.rows.truncate(left);
            left -= page.rows.len();
            self.show(&page.rows, cursor.is_none())?;
            cursor = page.next_cursor.filter(|_| left > 0);
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    fn show(&self, rows: &[StateRow], is_first: bool) -> anyhow::Result<()> {
        if self.style.json {
            return rows.iter().try_for_each(print::json);
        }
        if self.namespace != EVENTS {
            let cells =
                |it: &StateRow| [it.key.clone(), it.version.to_string(), print::short(&value(it))];
            return print::table(
                is_first.then_some(["KEY", "VERSION", "VALUE"]),
                rows.iter().map(cells),
            );
        }
        let cells = |row: &StateRow| {
            let (time, details, kind) = match Event::parse(&row.value) {
                Ok(event) => (event.time(), event.details(), event.event_type),
                Err(_) => (String::new(), print::short(&value(row)), String::new()),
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

/// An ordering service has no state routes, and answers as for any unknown path.
fn explained(error: rest::Error) -> anyhow::Error {
    match &error {
        rest::Error::Refused(refusal) if refusal.message == "Not Found" => anyhow::anyhow!(
            "this server has no state; name the query service of the chain's Committer with \
             --query-url or SELVAGE_QUERY_URL"
        ),
        _ => error.into(),
    }
}
