//! The `selvage proof` commands.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Subcommand;
use selvage_event::{Admission, Form, Invalid, Request, json};
use selvage_proof::{Genesis, Proved, Receipt, zk};

use crate::server::ChainArgs;

#[derive(Subcommand)]
#[command(after_help = "Examples:
  selvage proof get erp-4711 --chain default > receipt.json
  selvage proof genesis --chain default --output genesis.block
  selvage proof verify receipt.json --genesis genesis.block")]
pub(crate) enum Proof {
    /// Print a receipt that proves that an event is on the chain
    Get {
        /// The id of the event
        event_id: String,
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
    /// Verify a receipt offline, and print the event that it proves
    Verify {
        /// The receipt file, or - for standard input
        receipt: PathBuf,
        /// The chain's block 0, from a source that you trust
        #[arg(long, value_name = "FILE")]
        genesis: PathBuf,
        /// The namespace that holds the chain's events
        #[arg(long, value_name = "NAME", default_value = "events")]
        namespace: String,
    },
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
            Self::Get { event_id, target } => {
                let receipt = target.chain()?.receipt(&event_id).await?;
                serde_json::to_string_pretty(&Receipt::parse(receipt.get().as_bytes())?)?
            }
            Self::Genesis { output, target } => {
                let block = target.chain()?.genesis().await?;
                let genesis =
                    Genesis::decode(block.clone()).context("the server sent an invalid block 0")?;
                save(&output, &block)
                    .with_context(|| format!("cannot create {}", output.display()))?;
                genesis.hash().to_string()
            }
            Self::Verify { receipt, genesis, namespace } => {
                verify(&receipt, &read_genesis(&genesis)?, &namespace)?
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

/// Verifies a receipt and returns its event's JSON. Prints the event's position and time to
/// standard error.
fn verify(path: &Path, genesis: &Genesis, namespace: &str) -> anyhow::Result<String> {
    let file = read(path)?;
    let Proved { event, group, height, time } = Receipt::parse(&file)
        .and_then(|receipt| receipt.verify(genesis, namespace))
        .with_context(|| format!("{} is not a valid receipt", path.display()))?;
    eprintln!(
        "verified: event {:?} is entry {} of block {} of the chain {}, sealed at {}",
        event.id,
        height.index,
        height.block,
        genesis.channel_id(),
        jiff::Timestamp::try_from(time)?,
    );
    if !group.is_empty() {
        let ids = Vec::from_iter(group.iter().map(|event| format!("{:?}", event.id)));
        eprintln!("that entry is an atomic group of the events {}", ids.join(", "));
    }
    Ok(String::from_utf8_lossy(&event.json).into())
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

/// Reads a file, or standard input if `path` is `-`.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    const BYTES_MAX: usize = Receipt::BYTES_MAX;
    let (mut bytes, limit) = (Vec::new(), BYTES_MAX as u64 + 1);
    match path.to_str() {
        Some("-") => io::stdin().take(limit).read_to_end(&mut bytes),
        _ => File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
    }
    .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= BYTES_MAX, "{} is over {} MiB", path.display(), BYTES_MAX >> 20);
    Ok(bytes)
}
