//! `selvage proof`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use selvage_client::rest::Client;
use selvage_config::{Tls, TlsMode};
use selvage_event::{Admission, Form, Invalid, Request, json};
use selvage_proof::{Genesis, Proved, Receipt, zk};

#[derive(Subcommand)]
#[command(after_help = "Examples:
  selvage proof get erp-4711 --chain default > receipt.json
  selvage proof genesis --chain default --output genesis.block
  selvage proof verify receipt.json --genesis genesis.block")]
pub(crate) enum Proof {
    /// Print the receipt that an event was ordered
    Get {
        /// The event
        event_id: String,
        /// Its chain
        #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
        chain: String,
        #[command(flatten)]
        server: Server,
    },
    /// Save a chain's block 0, and print its hash
    Genesis {
        /// The chain
        #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
        chain: String,
        /// Where to save it
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        server: Server,
    },
    /// Check a receipt offline, and print the event that it proves
    Verify {
        /// The receipt's file, or - for standard input
        receipt: PathBuf,
        /// The chain's block 0, from a source that you trust
        #[arg(long, value_name = "FILE")]
        genesis: PathBuf,
        /// The namespace of the chain's events, if its identity names another
        #[arg(long, value_name = "NAME", default_value = "events")]
        namespace: String,
    },
    /// Print the digest that binds a zero-knowledge proof to an event: its last public input
    Digest {
        /// The event's JSON as it will be sent, with its event_id, or - for standard input
        event: PathBuf,
        /// The chain that it will be sent to
        #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
        chain: String,
    },
}

/// The way to a server's REST API.
#[derive(Args, Clone)]
pub(crate) struct Server {
    /// The server
    #[arg(long, env = "SELVAGE_URL", default_value = "http://127.0.0.1:2661")]
    pub(crate) url: String,
    /// An API key for it
    #[arg(long, value_name = "KEY", env = "SELVAGE_API_KEY", hide_env_values = true)]
    pub(crate) api_key: Option<String>,
    /// The authority that vouches for an https server [default: the system's]
    #[arg(long, value_name = "FILE", env = "SELVAGE_CA_CERT")]
    pub(crate) ca_cert: Option<PathBuf>,
}

impl Proof {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let line = match self {
            Self::Get { event_id, chain, server } => {
                let receipt = server.client()?.chain(chain).receipt(&event_id).await?;
                serde_json::to_string_pretty(&Receipt::parse(receipt.get().as_bytes())?)?
            }
            Self::Genesis { chain, output, server } => {
                let block = server.client()?.chain(chain).genesis().await?;
                let genesis =
                    Genesis::decode(block.clone()).context("the server's answer is bad")?;
                fs::write(&output, block)
                    .with_context(|| format!("cannot write {}", output.display()))?;
                genesis.hash().to_string()
            }
            Self::Verify { receipt, genesis, namespace } => {
                verify(&receipt, &read_genesis(&genesis)?, &namespace)?
            }
            Self::Digest { event, chain } => digest(&read(&event)?, &chain)
                .with_context(|| format!("{} has no digest", event.display()))?,
        };
        Ok(writeln!(io::stdout(), "{line}")?)
    }
}

/// The event's JSON. What else is proved goes to standard error.
fn verify(path: &Path, genesis: &Genesis, namespace: &str) -> anyhow::Result<String> {
    let file = read(path)?;
    let Proved { event, height, time } = Receipt::parse(&file)
        .and_then(|receipt| receipt.verify(genesis, namespace))
        .with_context(|| format!("{} proves nothing", path.display()))?;
    eprintln!(
        "verified: event {:?} is entry {} of block {} of the chain {}, sealed at {}",
        event.id,
        height.index,
        height.block,
        genesis.channel_id(),
        jiff::Timestamp::try_from(time)?,
    );
    Ok(String::from_utf8_lossy(&event.json).into())
}

/// The digest is of the event as the chain will hold it, so this admits it as a server would.
fn digest(file: &[u8], chain: &str) -> anyhow::Result<String> {
    let text = json::decode(file).map_err(Invalid::from)?;
    let request = Request::parse(&text, Form::Plain, chain)?;
    let id = request.id().context("it needs an event_id, to which the proof is bound")?;
    let event =
        request.admit(Admission { id, time: Duration::ZERO, submitter: Default::default() });
    Ok(zk::digest(chain, &event.parse().map_err(Invalid::from)?).to_string())
}

impl Server {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let mode = if self.ca_cert.is_some() { TlsMode::Tls } else { TlsMode::None };
        let tls =
            Tls { mode, ca_cert_paths: Vec::from_iter(self.ca_cert.clone()), ..Tls::default() };
        let client = Client::with_tls(&self.url, &tls)?;
        Ok(match &self.api_key {
            Some(key) => client.api_key(key)?,
            None => client,
        })
    }
}

pub(crate) fn read_genesis(path: &Path) -> anyhow::Result<Genesis> {
    Genesis::decode(read(path)?)
        .with_context(|| format!("{} is not a chain's block 0", path.display()))
}

/// A file, or standard input for `-`.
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
