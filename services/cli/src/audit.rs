//! The `selvage audit` command: its arguments and its report.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::UNIX_EPOCH,
};

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::ProgressBar;
use selvage_admin::audit::{self, Location, MAIN_CHAIN, Parent, Report, Subject};
use selvage_client::rest::Client;
use selvage_proof::{Finding, Hex, Restored, Summary};
use selvage_telemetry::Causes;

use crate::{audit_database::DatabaseArgs, proof::read_genesis, server::ServerArgs};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage audit --chain default --genesis genesis.block
  selvage audit --chain default --data selvage-data
  selvage audit --chain default --database postgres://auditor@localhost/ledger
  selvage audit --chain orders --parent root --parent-url https://root.example.com

It exits with 0 if the chain is sound, 1 if it is not, and 2 if it could not be checked. A chain that
has been restored is sound only if --accept-restore names each of its restores.")]
pub(crate) struct Audit {
    /// The chain to audit [default: the chain in --data if that is one chain's directory, and
    /// otherwise the chain named default]
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN")]
    chain: Option<String>,
    /// Read the chain from this data directory, volume or backup instead of from a server
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A trusted copy of the chain's block 0 to check against [default: trust the chain's own]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    /// Accept the restore with this hash, on the chain or on its parent. May be repeated
    #[arg(long, value_name = "HASH", value_parser = |text: &str| Hex::try_from(text.to_lowercase()))]
    accept_restore: Vec<Hex>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    anchors: Anchors,
    #[command(flatten)]
    database: DatabaseArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Anchors")]
struct Anchors {
    /// The chain that holds this chain's anchors [default: main_chain, if the same server or
    /// directory has it]
    #[arg(long, value_name = "NAME")]
    parent: Option<String>,
    /// The URL of the parent's server [default: the same server or directory as the chain]
    #[arg(long, value_name = "URL", requires = "parent")]
    parent_url: Option<String>,
    /// The API key for the parent's server
    #[arg(long, value_name = "KEY", env = "SELVAGE_PARENT_API_KEY", hide_env_values = true)]
    parent_api_key: Option<String>,
    /// The CA certificate for the parent's server [default: the system's CAs]
    #[arg(long, value_name = "FILE", requires = "parent_url")]
    parent_ca_cert: Option<PathBuf>,
    /// Read the parent from this data directory or volume
    #[arg(long, value_name = "DIR", requires = "parent", conflicts_with = "parent_url")]
    parent_data: Option<PathBuf>,
    /// A trusted copy of the parent's block 0 to check against [default: trust the parent's own]
    #[arg(long, value_name = "FILE", requires = "parent")]
    parent_genesis: Option<PathBuf>,
    /// The namespace that holds the parent's events
    #[arg(long, value_name = "NAME", default_value = "events")]
    parent_namespace: String,
    /// Do not check the chain against anchors
    #[arg(long, conflicts_with = "parent")]
    no_anchors: bool,
}

impl Anchors {
    fn name(&self) -> &str {
        self.parent.as_deref().unwrap_or(MAIN_CHAIN)
    }

    fn client(&self) -> anyhow::Result<Option<Client>> {
        let (api_key, ca_cert) = (self.parent_api_key.clone(), self.parent_ca_cert.clone());
        self.parent_url
            .clone()
            .map(|url| ServerArgs { url, api_key, ca_cert, ..ServerArgs::default() }.client())
            .transpose()
    }
}

impl Audit {
    pub(crate) async fn run(self) -> ExitCode {
        let checked = self.check().await;
        let (text, code) = match &checked {
            Ok((name, report)) => self.format_report(name, report),
            Err(error) if error.is::<Finding>() => {
                (format!("{} is NOT sound: {error:#}\n", self.name()), ExitCode::FAILURE)
            }
            Err(error) => {
                eprintln!("error: {}", Causes(error.as_ref()));
                return ExitCode::from(2);
            }
        };
        // Ignore a write error, because the exit code also carries the result.
        let _ = io::stdout().write_all(text.as_bytes());
        match checked {
            Ok((_, report)) if code == ExitCode::SUCCESS => {
                self.check_database(&report).await.unwrap_or_else(|error| {
                    eprintln!("error: {}", Causes(error.as_ref()));
                    ExitCode::from(2)
                })
            }
            _ => code,
        }
    }

    /// Audits the Committer's database, if one was named, against the sound chain of `report`.
    async fn check_database(&self, report: &Report) -> anyhow::Result<ExitCode> {
        let Ok(audited) = &report.verdict else { return Ok(ExitCode::FAILURE) };
        let client = self.server.client()?;
        let location = self.data.as_deref().map_or(Location::Server(&client), Location::Directory);
        let chain = Subject { location, name: self.name(), genesis: None };
        let found = self.database.audit(chain, &report.channel_id, audited, ToString::to_string);
        let Some(found) = found.await? else { return Ok(ExitCode::SUCCESS) };
        let _ = io::stdout().write_all(found.text().as_bytes());
        Ok(if found.differences == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn name(&self) -> &str {
        self.chain.as_deref().unwrap_or("default")
    }

    /// Runs the audit, and returns the name of the audited chain with the report.
    async fn check(&self) -> anyhow::Result<(String, Report)> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let client = self.server.client()?;
        let location = self.data.as_deref().map_or(Location::Server(&client), Location::Directory);
        let subject = Subject { location, name: self.name(), genesis: genesis.as_ref() };

        let anchors = &self.anchors;
        let (name, required, client) =
            (anchors.name(), anchors.parent.is_some(), anchors.client()?);
        let genesis = anchors.parent_genesis.as_deref().map(read_genesis).transpose()?;
        let elsewhere = anchors.parent_data.as_deref().map(Location::Directory);
        let location = client.as_ref().map(Location::Server).or(elsewhere).unwrap_or(location);
        let chain = Subject { location, name, genesis: genesis.as_ref() };
        let is_there = async || {
            location.has(name).await.with_context(|| format!("cannot look for anchors on {name}"))
        };
        let has_parent =
            required || (!anchors.no_anchors && name != self.name() && is_there().await?);
        let parent = Parent { chain, namespace: &anchors.parent_namespace, required };

        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        let progress = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        let parent = has_parent.then_some(parent);
        let report = audit::run(subject, parent, &self.accept_restore, progress).await?;
        Ok((self.audited_name(&report.channel_id).await?, report))
    }

    /// Returns the name to report for the audited chain, and fails if it is not the requested
    /// chain. A backup or a chain's own directory is opened by path and not by name, so it could
    /// hold any chain.
    async fn audited_name(&self, channel_id: &str) -> anyhow::Result<String> {
        let name = self.name();
        // If Fabric does not allow a name as a channel id, the id is `chain.<plain name>.<hash>`.
        let plain = name.to_lowercase().replace('_', "-");
        let fits = channel_id == name || channel_id.split('.').nth(1) == Some(&plain);
        let Some(data) = self.data.as_deref().filter(|_| !fits) else { return Ok(name.into()) };
        if Location::Directory(data).has(name).await? {
            return Ok(name.into());
        }
        ensure!(
            self.chain.is_none() || self.genesis.is_some(),
            "{} holds the chain with the channel id {channel_id:?}, and not {name:?}; if they are \
             the same chain, give its block 0 with --genesis",
            data.display()
        );
        Ok(self.chain.as_deref().unwrap_or(channel_id).into())
    }

    fn format_report(&self, name: &str, report: &Report) -> (String, ExitCode) {
        let Report { verdict, restores, parent_restores, .. } = report;
        let parent = self.anchors.name();
        let all = restores
            .iter()
            .map(|it| (name, it))
            .chain(parent_restores.iter().map(|it| (parent, it)));
        let listed: String = all.map(|(chain, restore)| describe(chain, restore)).collect();
        // If the user accepts a restore but the chain records none, this is a different history.
        // Only a later restore could have discarded that record, and it would be recorded itself.
        let lost = self.accept_restore.first().filter(|_| listed.is_empty());
        let fault = match (verdict, lost) {
            (Ok(summary), None) => {
                return (self.format_summary(name, summary) + &listed, ExitCode::SUCCESS);
            }
            (Ok(_), Some(hash)) => format!(
                "it records no restore, so it is not the history in which {hash} was accepted"
            ),
            (Err(finding), _) => finding.to_string(),
        };
        (format!("{name} is NOT sound: {fault}\n{listed}"), ExitCode::FAILURE)
    }

    fn format_summary(&self, name: &str, summary: &Summary) -> String {
        let Summary { blocks, entries, genesis_hash, head_hash, anchors, anchored, .. } = summary;
        let clock = summary.last_clock_correction.map_or_else(String::new, |last| {
            let count = summary.clock_corrections;
            format!(
                "  clock    set back on record in {count} of the blocks, last in block {last}\n"
            )
        });
        let anchors = match anchored {
            Some(last) => format!("{anchors} on {}, up to block {last}", self.anchors.name()),
            None if self.anchors.parent.is_some() => "none of this history".into(),
            None => "not checked; --parent names the chain that holds them".into(),
        };
        let trust = match self.genesis {
            Some(_) => "as given",
            None => "taken on trust; --genesis checks it",
        };
        format!(
            "{name} is sound: {blocks} blocks, {entries} entries
  block 0  {genesis_hash} ({trust})
  head     {head_hash}
  anchors  {anchors}
{clock}"
        )
    }
}

fn describe(chain: &str, restore: &Restored) -> String {
    let Restored { block, hash, time, is_accepted, lost_anchors, .. } = restore;
    let standing =
        if *is_accepted { "accepted" } else { "not accepted; --accept-restore accepts it" };
    let time = jiff::Timestamp::try_from(UNIX_EPOCH + *time);
    let time = time.map_or("an impossible time".into(), |time| format!("{time:.0}"));
    let lost = match lost_anchors[..] {
        [] => String::new(),
        [only] => format!(", and gave up 1 anchor, of block {only}"),
        [first, .., last] => {
            format!(", and gave up {} anchors, of blocks {first} to {last}", lost_anchors.len())
        }
    };
    let kept = block.previous().expect("block 0 records no restore");
    format!(
        "  restore  {hash} ({standing})\n           {chain} went on from block {kept} at {time}{lost}\n"
    )
}
