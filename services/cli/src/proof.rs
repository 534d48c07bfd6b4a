//! The `selvage proof` commands.

mod input;
mod report;
mod verify;

use std::{
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Subcommand;
use selvage_event::{Admission, Form, Invalid, Request, json};
use selvage_proof::{Genesis, Receipt, zk};

pub(crate) use self::input::read_configs;
use self::verify::Verify;
use crate::{
    client::bundle::Bundle,
    log_keys::{CheckEvidence, LogKey},
    receipt_args::ReceiptArgs,
    server::ChainArgs,
};

#[derive(Subcommand)]
#[command(after_help = "Examples:
  selvage proof get erp-4711 --chain default > receipt.json
  selvage proof genesis --chain default --output genesis.block
  selvage proof verify receipt.json --genesis genesis.block
  selvage proof bundle lot=007 > lot-007.jsonl")]
pub(crate) enum Proof {
    /// Print a receipt that proves that an event is on the chain, and what became of it
    Get {
        /// The id of the event
        event_id: String,
        #[command(flatten)]
        receipt: ReceiptArgs,
        #[command(flatten)]
        target: ChainArgs,
    },
    /// Print the events that match a search, with their receipts, as one file
    Bundle(Box<Bundle>),
    /// Print the chain's config changes, with which `verify --configs` refuses replaced keys
    Configs {
        #[command(flatten)]
        target: ChainArgs,
    },
    /// Save a chain's block 0, against which receipts are verified, and print its hash
    Genesis {
        /// The file to write. An existing file with other content is never replaced
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        target: ChainArgs,
    },
    /// Verify a receipt or a bundle offline, and print the events that it proves
    Verify(Verify),
    /// Print the verifier key of the chain's transparency log, which witnesses need
    LogKey(LogKey),
    /// Check offline that a file proves a fork or a rollback
    Evidence(CheckEvidence),
    /// Print the digest that binds a zero-knowledge proof to an event. It is the proof's last
    /// public input
    Digest {
        /// A file with the event's JSON exactly as it will be sent, including event_id, or - for
        /// standard input
        event: PathBuf,
        /// The chain that the event will be sent to
        #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
        chain: String,
    },
}

impl Proof {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let line = match self {
            Self::Get { event_id, receipt, target } => {
                let issued = target.chain()?.receipt_with(&event_id, receipt.options()).await?;
                if let Some(why) = issued.ordering_only {
                    eprintln!("note: the receipt proves ordering only, because {why}");
                }
                serde_json::to_string_pretty(&Receipt::parse(issued.json.get().as_bytes())?)?
            }
            Self::Bundle(bundle) => return bundle.run().await,
            Self::Configs { target } => target.chain()?.config_blocks().await?.get().into(),
            Self::Genesis { output, target } => {
                let block = target.chain()?.genesis().await?;
                let genesis =
                    Genesis::decode(block.clone()).context("the server sent an invalid block 0")?;
                save(&output, &block)
                    .with_context(|| format!("cannot create {}", output.display()))?;
                genesis.hash().to_string()
            }
            Self::Verify(verify) => return verify.run(&read_genesis(&verify.genesis)?),
            Self::LogKey(command) => command.run().await?,
            Self::Evidence(command) => {
                let genesis = command.genesis.as_deref().map(read_genesis).transpose()?;
                let known = command.configs.as_deref().zip(genesis.as_ref());
                let known = known.map(|(path, genesis)| read_configs(path, genesis)).transpose()?;
                command.run(genesis, known)?
            }
            Self::Digest { event, chain } => digest(&read(&event)?, &chain)
                .with_context(|| format!("cannot compute the digest of {}", event.display()))?,
        };
        Ok(writeln!(io::stdout(), "{line}")?)
    }
}

/// Saves block 0, unless the file exists with other content. A saved block 0 is the user's root of
/// trust, so a server's answer must never replace it.
fn save(path: &Path, block: &[u8]) -> anyhow::Result<()> {
    if path.is_file() {
        let is_same = path.metadata()?.len() == block.len() as u64 && fs::read(path)? == block;
        ensure!(is_same, "it exists, and is not the block 0 that the server has");
        return Ok(());
    }
    Ok(crate::new_file::write(path, block, 0o666)?)
}

/// Computes an event's digest. The digest covers the event as the chain stores it, so this first
/// admits the event as a server would.
fn digest(file: &[u8], chain: &str) -> anyhow::Result<String> {
    let text = json::decode(file).map_err(Invalid::from)?;
    let request = Request::parse(&text, Form::Plain, chain)?;
    let id = request.id().context("it needs an event_id, to which the proof is bound")?;
    let event =
        request.admit(Admission { id, time: Duration::ZERO, submitter: Default::default() });
    Ok(zk::digest(chain, &event.parse().map_err(Invalid::from)?).to_string())
}

pub(crate) fn read_genesis(path: &Path) -> anyhow::Result<Genesis> {
    Genesis::decode(read(path)?)
        .with_context(|| format!("{} is not a chain's block 0", path.display()))
}

pub(crate) fn read_receipt(path: &Path) -> anyhow::Result<Receipt> {
    Receipt::parse(&read(path)?)
        .with_context(|| format!("{} is not a valid receipt", path.display()))
}

/// Reads a file, or standard input if `path` is `-`.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    const BYTES_MAX: usize = Receipt::BYTES_MAX;
    let (mut bytes, limit) = (Vec::new(), BYTES_MAX as u64 + 1);
    input::open(path)?
        .take(limit)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= BYTES_MAX, "{} is over {} MiB", path.display(), BYTES_MAX >> 20);
    Ok(bytes)
}
