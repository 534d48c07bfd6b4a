//! The `selvage audit` command: its arguments, and the order of its checks.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::ProgressBar;
use selvage_admin::{
    audit::{self, Location, MAIN_CHAIN, Parent, Subject},
    database_audit::Difference,
    log_audit::{LogAudit, LogFinding, Receipts, Witnessing},
};
use selvage_client::rest::Client;
use selvage_config::Interval;
use selvage_proof::{ConfigPath, Finding, Hex};
use selvage_telemetry::Causes;
use serde_json::json;

use crate::{
    audit_database::{DatabaseArgs, DatabaseReport},
    audit_follow::{FollowArgs, Followed},
    audit_report::{Report, Sound, Unsound},
    proof::{read_configs, read_genesis, read_receipt},
    server::ServerArgs,
    witness_args::WitnessArgs,
};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
/// A follower runs for months, and should outlast a restart of the server or of a witness.
const FOLLOWING_TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);

#[derive(Args)]
#[command(after_help = "Examples:
  selvage audit --chain default --genesis genesis.block
  selvage audit --chain default --data selvage-data
  selvage audit --chain default --data s3://ledgers/production
  selvage audit --chain default --database postgres://auditor@localhost/ledger
  selvage audit --chain orders --parent root --parent-url https://root.example.com
  selvage audit --genesis genesis.block --witness witness.example.com+1a2b3c4d+BHRo… --receipt old.json
  selvage audit --genesis genesis.block --follow --state default.json

It exits with 0 if the chain is sound, 1 if it is not, and 2 if it could not be checked. A chain that
has been restored is sound only if --accept-restore names each of its restores.")]
pub(crate) struct Audit {
    /// The chain to audit [default: the chain in --data if that is one chain's directory, and
    /// otherwise the chain named default]
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN")]
    chain: Option<String>,
    /// Read the chain from this data directory, volume, backup or archive instead of from a server
    #[arg(long, value_name = "DIR|URL")]
    data: Option<PathBuf>,
    /// A trusted copy of the chain's block 0 to check against [default: trust the chain's own]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    /// Config blocks that the chain must have, from `selvage proof configs` or in a receipt
    #[arg(long, value_name = "FILE", requires = "genesis", conflicts_with = "follow")]
    configs: Option<PathBuf>,
    /// Check that the chain still has the block of this receipt. May be repeated
    #[arg(long, value_name = "FILE")]
    receipt: Vec<PathBuf>,
    #[command(flatten)]
    witnesses: WitnessArgs,
    /// How long to wait for the witnesses to cosign the newest blocks, and with --follow for a server
    /// that fails [default: 30s, or 10m with --follow unless it has --once]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Interval>,
    /// Print the report as JSON, one value per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    anchors: Anchors,
    #[command(flatten)]
    database: DatabaseArgs,
    #[command(flatten)]
    following: FollowArgs,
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
        let ran = if self.following.follow { self.follow().await } else { self.audit().await };
        ran.unwrap_or_else(|error| {
            eprintln!("error: {}", Causes(error.as_ref()));
            ExitCode::from(2)
        })
    }

    async fn follow(&self) -> anyhow::Result<ExitCode> {
        // The variable is meant for whole audits, so only the flag is a mistake here.
        ensure!(
            !self.database.is_named() || std::env::var_os("SELVAGE_AUDIT_DATABASE").is_some(),
            "--follow reads no blocks, so it cannot check a database"
        );
        let followed = Followed {
            name: self.name(),
            chain: self.server.client()?.chain(self.name()),
            genesis: self.genesis.as_deref().map(read_genesis).transpose()?,
            demands: self.witnesses.demands()?,
            receipts: self.receipts()?,
            timeout: self.timeout(),
            json: self.json,
        };
        self.following.run(followed).await
    }

    /// Audits the chain and then, if that is sound, the Committer's database.
    async fn audit(&self) -> anyhow::Result<ExitCode> {
        // Ignore a write error, because the exit code also carries the result.
        let print = |text: String| drop(io::stdout().write_all(text.as_bytes()));
        let report = match self.check().await {
            Ok(report) => report,
            Err(error) => {
                let verdict = Err(error.downcast::<Finding>()?.into());
                Report { name: self.name().into(), verdict, restores: Vec::new() }
            }
        };
        if !self.json {
            print(report.text());
        }
        let database = match &report.verdict {
            Ok(sound) => self.check_database(sound).await?,
            Err(_) => None,
        };
        let is_sound = report.verdict.is_ok() && database.iter().all(|it| it.differences == 0);
        if self.json {
            let mut report = report.json();
            report["database"] = json!(database.as_ref().map(DatabaseReport::json));
            report["sound"] = is_sound.into();
            print(format!("{report}\n"));
        } else {
            print(database.iter().map(DatabaseReport::text).collect());
        }
        Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Audits the Committer's database, if one was named, and prints each difference.
    async fn check_database(&self, sound: &Sound) -> anyhow::Result<Option<DatabaseReport>> {
        let client = self.server.client()?;
        let location = self.data.as_deref().map_or(Location::Server(&client), Location::Directory);
        let chain = Subject { location, name: self.name(), genesis: None };
        let format = |it: &Difference| match self.json {
            true => {
                json!({"table": it.table, "row": it.row, "difference": it.to_string()}).to_string()
            }
            false => it.to_string(),
        };
        self.database.audit(chain, &sound.channel_id, &sound.summary, format).await
    }

    fn timeout(&self) -> Duration {
        let default =
            if self.following.is_endless() { FOLLOWING_TIMEOUT_DEFAULT } else { TIMEOUT_DEFAULT };
        self.timeout.map_or(default, |timeout| timeout.0)
    }

    fn receipts(&self) -> anyhow::Result<Receipts> {
        let files = self.receipt.iter().map(|path| anyhow::Ok((path.clone(), read_receipt(path)?)));
        Ok(Receipts {
            files: files.collect::<Result<_, _>>()?,
            namespace: self.database.namespace.clone(),
        })
    }

    fn name(&self) -> &str {
        self.chain.as_deref().unwrap_or("default")
    }

    /// Audits the blocks, and then compares them with the receipts and the witnessed checkpoint. An
    /// error of type [`Finding`] means that block 0 or the block store is bad.
    async fn check(&self) -> anyhow::Result<Report> {
        let demands = self.witnesses.demands()?;
        let witnessing = match (&demands.witnesses, &self.data) {
            (None, _) => None,
            (_, Some(data)) => Some(Witnessing::stored(data, self.name())?),
            (_, None) => {
                Some(Witnessing::Server(self.server.client()?.chain(self.name()), self.timeout()))
            }
        };
        let mut log = LogAudit::new(demands, witnessing, self.receipts()?);
        let audit::Report { channel_id, verdict, configs, restores, parent_restores } =
            self.check_blocks(&mut log).await?;
        let name = self.audited_name(&channel_id).await?;
        let own = restores.into_iter().map(|restore| (name.clone(), restore));
        let parents = parent_restores.into_iter().map(|it| (self.anchors.name().to_owned(), it));
        let restores = Vec::from_iter(own.chain(parents));

        // Otherwise a server could show the history from before a restore that the user knows of.
        let is_found = |hash: &Hex| restores.iter().any(|(_, restore)| restore.hash == *hash);
        let lost = self.witnesses.accept_restore.iter().copied().find(|hash| !is_found(hash));
        let mut verdict = verdict.map_err(Unsound::from).and_then(|summary| {
            lost.map_or(Ok(()), |hash| Err(LogFinding::NoRestore(hash)))?;
            Ok(Sound {
                channel_id,
                summary,
                is_genesis_given: self.genesis.is_some(),
                parent: (self.anchors.name().into(), self.anchors.parent.is_some()),
                witnessed: None,
                receipts: log.receipts()?.into(),
            })
        });
        if let Ok(sound) = &mut verdict {
            match log.witnessed(&configs).await? {
                Ok(checked) => sound.witnessed = checked,
                Err(finding) => verdict = Err(finding.into()),
            }
        }
        Ok(Report { name, verdict, restores })
    }

    async fn check_blocks(&self, log: &mut LogAudit) -> anyhow::Result<audit::Report> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let known = self.configs.as_deref().zip(genesis.as_ref());
        let known: Option<ConfigPath> =
            known.map(|(path, it)| read_configs(path, it)).transpose()?;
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
        audit::run(subject, parent, &self.witnesses.accept_restore, known, log, progress).await
    }

    /// Returns the name to report for the audited chain, and fails if it is not the requested
    /// chain. A backup or a chain's own directory is opened by path and not by name, so it could
    /// hold any chain.
    async fn audited_name(&self, channel_id: &str) -> anyhow::Result<String> {
        let name = self.name();
        let fits = audit::is_channel_of(channel_id, name);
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
}
