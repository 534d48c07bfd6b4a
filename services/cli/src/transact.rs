//! The `selvage namespace` and `selvage tx` commands.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, Subcommand};
use selvage_config::{Endpoint, Interval, TlsMode};
use selvage_ledger::Status;
use selvage_telemetry::Causes;
use selvage_tx::{Draft, ExpectedVersion, Keyring, Network, Outcome, Policy, Rule, Settings};
use serde_json::json;

use crate::{
    arguments::pair,
    grpc_tls::{self, TlsArgs},
};

const EXIT_STATUS: &str = "Exit status: 0 if the transaction committed, 1 if it got another \
    status, 2 if it was not sent or its status is not known.";

#[derive(Subcommand)]
#[command(after_help = format!("Examples:
  selvage namespace create assets --key assets.pem --admin selvage-data/default/identity
  selvage namespace update assets --rule \"AND('Org1.member', 'Org2.member')\" \\
      --msp Org1=org1/admin/msp --msp Org2=org2/admin/msp
  selvage namespace list --query query:7001

{EXIT_STATUS}"))]
pub(crate) enum Namespace {
    /// Create a namespace, with a key or an MSP rule as its policy
    Create(PolicyChange),
    /// Replace a namespace's policy
    Update(PolicyChange),
    /// Show each namespace with its policy
    List(Connection),
}

#[derive(Args)]
pub(crate) struct PolicyChange {
    /// The namespace's name: 1 to 60 characters of a-z, 0-9 and _
    name: String,
    /// The key that must endorse the namespace's transactions: ECDSA or Ed25519, in PEM. If the
    /// file holds a private key, only its public key is used
    #[arg(long, value_name = "FILE", required_unless_present = "rule", conflicts_with = "rule")]
    key: Option<PathBuf>,
    /// Instead of a key, the members who must endorse, combined with AND, OR and OutOf: "OutOf(2,
    /// 'A.member', 'B.peer', 'C.admin')"
    #[arg(long)]
    rule: Option<Rule>,
    #[command(flatten)]
    members: Members,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
pub(crate) enum Tx {
    /// Endorse a read-write set, send it, and wait for its status
    Submit(Submit),
}

#[derive(Args)]
#[command(after_help = format!("Examples:
  selvage tx submit --namespace assets --read rate --write alice=90 --write bob=10 --key assets.pem
  selvage tx submit transfer.yaml --id order-4711 --msp Org1=org1/user/msp

A file has up to three lists for each namespace. A version that is left out is looked up.
  assets:
    reads: [{{key: rate}}]
    read-writes: [{{key: alice, value: 90, version: 4}}, {{key: bob, value: 10, version: absent}}]
    blind-writes: [{{key-hex: 00ff, value-hex: cafe}}]

{EXIT_STATUS}"))]
pub(crate) struct Submit {
    /// A YAML or JSON file with the read-write set, or - for standard input
    #[arg(required_unless_present = "namespace", conflicts_with = "namespace")]
    file: Option<PathBuf>,
    /// Instead of a file: the namespace for --read, --write and --blind-write, each of which may be
    /// repeated
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Commit only if this key is still at its current version
    #[arg(long, value_name = "KEY", conflicts_with = "file")]
    read: Vec<String>,
    /// Write this key, and commit only if it is still at its current version
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair("alice=90"), conflicts_with = "file")]
    write: Vec<(String, String)>,
    /// Write this key, whatever its version
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair("alice=90"), conflicts_with = "file")]
    blind_write: Vec<(String, String)>,
    /// The transaction's id. If this transaction already has a status under that id, the status is
    /// reported and nothing is sent [default: random]
    #[arg(long)]
    id: Option<String>,
    /// A private key to endorse with: P-256 or Ed25519, in PEM. May be repeated
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    #[command(flatten)]
    members: Members,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
struct Members {
    /// Endorse as the identity in an MSP directory. May be repeated; the first identity also signs
    /// the envelope
    #[arg(long, value_name = "ID=DIR", value_parser = pair("Org1=org1/user/msp"))]
    msp: Vec<(String, String)>,
    /// Endorse as the admin in a SubChain's identity directory
    #[arg(long, value_name = "DIR", env = "SELVAGE_ADMIN")]
    admin: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Connection {
    /// The address of a Committer's query service, Fabric-X's or Selvage's
    #[arg(long, value_name = "ADDR", env = "SELVAGE_QUERY", default_value = "127.0.0.1:7001")]
    query: Endpoint,
    /// The address of an orderer to send to. May be repeated [default: every party in the channel
    /// config]
    #[arg(long, value_name = "ADDR", env = "SELVAGE_ORDERER", value_delimiter = ',')]
    orderer: Vec<Endpoint>,
    /// How long to wait for an answer or a status
    #[arg(long, value_name = "TIME", default_value = "1m")]
    timeout: Interval,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsArgs,
    /// The TLS mode for the orderers, if it differs from that for the query service. The orderers'
    /// CAs in the channel config are also trusted
    #[arg(long, value_name = "MODE", env = "SELVAGE_ORDERER_TLS", value_parser = grpc_tls::modes())]
    orderer_tls: Option<TlsMode>,
}

fn exit_code(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", Causes(error.as_ref()));
        ExitCode::from(2)
    })
}

impl Namespace {
    pub(crate) async fn run(self) -> ExitCode {
        exit_code(match self {
            Self::Create(change) => change.run(Network::creation).await,
            Self::Update(change) => change.run(Network::update).await,
            Self::List(connection) => connection.list().await,
        })
    }
}

impl PolicyChange {
    async fn run(
        self,
        draft: impl AsyncFnOnce(&Network, &str, &Policy) -> anyhow::Result<Draft>,
    ) -> anyhow::Result<ExitCode> {
        let policy = match self.rule {
            Some(rule) => Policy::Members(rule),
            None => Policy::from_key_file(&self.key.expect("clap requires --key or --rule"))?,
        };
        let (keyring, network) = (self.members.keyring()?, self.connection.connect().await?);
        let tx =
            network.prepare(draft(&network, &self.name, &policy).await?, None, &keyring).await?;
        Ok(self.connection.report(&tx.id, network.submit(&tx).await?, true))
    }
}

impl Tx {
    pub(crate) async fn run(self) -> ExitCode {
        let Self::Submit(submit) = self;
        exit_code(submit.run().await)
    }
}

impl Submit {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let mut draft = self.file.as_deref().map(Draft::from_file).transpose()?.unwrap_or_default();
        let namespace = &self.namespace.unwrap_or_default();
        self.read.into_iter().for_each(|key| draft.read(namespace, key, ExpectedVersion::Current));
        for (key, value) in self.write {
            draft.write(namespace, key, ExpectedVersion::Current, value);
        }
        self.blind_write
            .into_iter()
            .for_each(|(key, value)| draft.overwrite(namespace, key, value));
        let mut keyring = self.members.keyring()?;
        self.key.iter().try_for_each(|path| keyring.add_key(path))?;

        let network = self.connection.connect().await?;
        if let Some(id) = &self.id
            && let Some(outcome) = network.outcome(id).await?
        {
            network.confirm(id, outcome, &draft, &keyring).await?;
            return Ok(self.connection.report(id, outcome, false));
        }
        let tx = network.prepare(draft.clone(), self.id.clone(), &keyring).await?;
        let outcome = network.submit(&tx).await?;
        // A different transaction with the same user-chosen id may already have been in flight.
        if self.id.is_some() {
            network.confirm(&tx.id, outcome, &draft, &keyring).await?;
        }
        Ok(self.connection.report(&tx.id, outcome, true))
    }
}

impl Members {
    fn keyring(&self) -> anyhow::Result<Keyring> {
        let mut keyring = Keyring::default();
        self.msp
            .iter()
            .try_for_each(|(id, directory)| keyring.add_member(id, directory.as_ref()))?;
        self.admin.iter().try_for_each(|directory| keyring.add_admin(directory))?;
        Ok(keyring)
    }
}

impl Connection {
    async fn connect(&self) -> anyhow::Result<Network> {
        let settings = Settings {
            query: self.query.clone(),
            query_tls: self.tls.settings(None),
            orderers: self.orderer.clone(),
            orderer_tls: self.tls.settings(self.orderer_tls),
            timeout: self.timeout,
        };
        Network::connect(settings).await
    }

    async fn list(&self) -> anyhow::Result<ExitCode> {
        let (namespaces, mut out) =
            (self.connect().await?.namespaces().await?, io::stdout().lock());
        if self.json {
            let fields = namespaces.iter().map(|it| {
                json!({"name": it.id, "version": it.version, "scheme": it.policy.scheme(),
                    "policy": it.policy.to_string()})
            });
            writeln!(out, "{}", serde_json::Value::from_iter(fields))?;
            return Ok(ExitCode::SUCCESS);
        }
        let width = namespaces.iter().map(|it| it.id.len()).fold("NAME".len(), usize::max);
        writeln!(out, "{:width$}  VERSION  SCHEME  POLICY", "NAME")?;
        for it in namespaces {
            writeln!(
                out,
                "{:width$}  {:<7}  {:6}  {}",
                it.id,
                it.version,
                it.policy.scheme(),
                it.policy
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn report(&self, id: &str, Outcome { height, status }: Outcome, sent: bool) -> ExitCode {
        let line = if self.json {
            let fields = json!({"id": id, "status": status.name(), "code": status.0,
                "block": height.block.0, "index": height.index, "sent": sent});
            fields.to_string()
        } else {
            let note = if sent { "" } else { "; the id was used before, so nothing was sent" };
            format!("{} at {height}, id {id:?}{note}", status.name())
        };
        // Ignore a write error, because the exit code also carries the result.
        let _ = writeln!(io::stdout(), "{line}");
        if status == Status::COMMITTED { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
