//! `selvage audit`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;
use indicatif::ProgressBar;
use selvage_client::rest::Client;
use selvage_node::audit::{self, MAIN_CHAIN, Parent, Place, Subject};
use selvage_proof::{Finding, Summary};
use selvage_runtime::Causes;

use crate::{proof::read_genesis, server::Server};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage audit --chain default --genesis genesis.block
  selvage audit --chain default --data selvage-data
  selvage audit --chain orders --parent root --parent-url https://root.example.com

It exits with 0 if the chain is sound, 1 if it is not, and 2 if it could not be checked.")]
pub(crate) struct Audit {
    /// The chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    chain: String,
    /// Read it from this data directory or volume, and not from a server
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The block 0 that it must have [default: trust the one that it has]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    anchors: Anchors,
}

#[derive(Args)]
#[command(next_help_heading = "Anchors")]
struct Anchors {
    /// The chain that it is anchored on [default: main_chain, if that is in the same place]
    #[arg(long, value_name = "NAME")]
    parent: Option<String>,
    /// The parent's server [default: where the chain is]
    #[arg(long, value_name = "URL", requires = "parent")]
    parent_url: Option<String>,
    /// An API key for that server
    #[arg(long, value_name = "KEY", env = "SELVAGE_PARENT_API_KEY", hide_env_values = true)]
    parent_api_key: Option<String>,
    /// The authority that vouches for that server [default: the system's]
    #[arg(long, value_name = "FILE", requires = "parent_url")]
    parent_ca_cert: Option<PathBuf>,
    /// The parent's data directory or volume
    #[arg(long, value_name = "DIR", requires = "parent", conflicts_with = "parent_url")]
    parent_data: Option<PathBuf>,
    /// The block 0 that the parent must have [default: trust the one that it has]
    #[arg(long, value_name = "FILE", requires = "parent")]
    parent_genesis: Option<PathBuf>,
    /// The namespace of the parent's events, if its identity names another
    #[arg(long, value_name = "NAME", default_value = "events")]
    parent_namespace: String,
    /// Do not look for anchors
    #[arg(long, conflicts_with = "parent")]
    no_anchors: bool,
}

impl Anchors {
    fn name(&self) -> &str {
        self.parent.as_deref().unwrap_or(MAIN_CHAIN)
    }

    fn client(&self) -> anyhow::Result<Option<Client>> {
        let (api_key, ca_cert) = (self.parent_api_key.clone(), self.parent_ca_cert.clone());
        self.parent_url.clone().map(|url| Server { url, api_key, ca_cert }.client()).transpose()
    }
}

impl Audit {
    pub(crate) async fn run(self) -> ExitCode {
        let (report, code) = match self.check().await {
            Ok(summary) => (self.report(&summary), ExitCode::SUCCESS),
            Err(error) if error.is::<Finding>() => {
                (format!("{} is NOT sound: {error:#}\n", self.chain), ExitCode::FAILURE)
            }
            Err(error) => {
                eprintln!("error: {}", Causes(error.as_ref()));
                return ExitCode::from(2);
            }
        };
        // The exit code says it too.
        let _ = io::stdout().write_all(report.as_bytes());
        code
    }

    async fn check(&self) -> anyhow::Result<Summary> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let client = self.server.client()?;
        let place = self.data.as_deref().map_or(Place::Server(&client), Place::Directory);
        let subject = Subject { place, name: &self.chain, genesis: genesis.as_ref() };

        let anchors = &self.anchors;
        let (name, required, client) =
            (anchors.name(), anchors.parent.is_some(), anchors.client()?);
        let genesis = anchors.parent_genesis.as_deref().map(read_genesis).transpose()?;
        let elsewhere = anchors.parent_data.as_deref().map(Place::Directory);
        let place = client.as_ref().map(Place::Server).or(elsewhere).unwrap_or(place);
        let chain = Subject { place, name, genesis: genesis.as_ref() };
        let is_there = async || !anchors.no_anchors && name != self.chain && place.has(name).await;
        let parent = Parent { chain, namespace: &anchors.parent_namespace, required };
        let parent = (required || is_there().await).then_some(parent);

        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        let progress = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        audit::run(subject, parent, progress).await
    }

    fn report(&self, summary: &Summary) -> String {
        let Summary { blocks, entries, genesis_hash, head_hash, anchors, anchored } = summary;
        let anchors = match anchored {
            Some(last) => format!("{anchors} on {}, up to block {last}", self.anchors.name()),
            None => "not checked; --parent names the chain that holds them".into(),
        };
        let trust = match self.genesis {
            Some(_) => "as given",
            None => "taken on trust; --genesis checks it",
        };
        format!(
            "{} is sound: {blocks} blocks, {entries} entries
  block 0  {genesis_hash} ({trust})
  head     {head_hash}
  anchors  {anchors}
",
            self.chain
        )
    }
}
