//! The command `selvage event forward`.

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::{ArgGroup, Args, ValueEnum};
use selvage_config::{Endpoint, Interval, Logging};
use selvage_forward::{Filter, Options, Receiver, Statuses};

use crate::{client::exit::Exit, server::ChainArgs};

#[derive(Args)]
#[command(group(ArgGroup::new("receiver").required(true)))]
#[command(after_help = "Examples:
  echo whsec_$(openssl rand -base64 32) > erp.secret
  selvage event forward --to https://erp.example.com/hooks --secret-file erp.secret --data erp
  selvage event forward --to-file erp.url --secret-file erp.secret --data erp --cursor now

It runs until SIGTERM, and retries a failed delivery for as long as that takes. It exits with 1 if
the receiver answers 410, or if the chain was restored to a point before the cursor.")]
pub(super) struct Forward {
    /// The URL to which each event is posted
    #[arg(long, value_name = "URL", group = "receiver")]
    to: Option<String>,
    /// A file that holds that URL. Use it if the URL contains a password or a token
    #[arg(long, value_name = "FILE", group = "receiver")]
    to_file: Option<PathBuf>,
    /// The CA certificate of an https receiver [default: the system's CAs]
    #[arg(long, value_name = "FILE")]
    to_ca_cert: Option<PathBuf>,
    /// A file that holds the signing secret, or both secrets while one replaces another
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// The directory that keeps the cursor. Each receiver needs its own
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Move to this cursor of the feed or, for `now`, to the next event. Each value takes effect
    /// only once [default: the stored cursor, or else the chain's first event]
    #[arg(long)]
    cursor: Option<String>,
    /// Deliver only the events of this entity. May be repeated
    #[arg(long, value_name = "ID")]
    entity_id: Vec<String>,
    /// Deliver only the events of entities whose ids have this prefix. May be repeated
    #[arg(long, value_name = "TEXT")]
    entity_prefix: Vec<String>,
    /// Deliver only the events of this type. May be repeated
    #[arg(long, value_name = "TYPE")]
    event_type: Vec<String>,
    /// Deliver only the events with this outcome
    #[arg(long, default_value = "committed")]
    status: Status,
    /// How long the receiver may take to answer
    #[arg(long, value_name = "TIME", default_value = "30s")]
    timeout: Interval,
    /// Serve /metrics, /status and /healthz on this address
    #[arg(long, value_name = "ADDR")]
    monitoring: Option<Endpoint>,
    /// The log level: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: String,
    /// The log format
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    #[command(flatten)]
    chain: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Status {
    /// The events that have changed their entity's state
    Committed,
    /// The events that changed nothing, because their expected version was wrong
    Conflict,
    /// Every event, once it has its final outcome
    Any,
    /// Every event as soon as it is in a block, for a chain without a Committer
    Ordered,
}

impl Forward {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let stop = selvage_serve::shutdown::on_signal()?;
        let receiver = self.receiver()?;
        let logging = Logging { log_spec: self.log_level, format: self.log_format };
        selvage_telemetry::logging::init(&logging)?;
        let filter = Filter {
            entity_ids: self.entity_id,
            entity_prefixes: self.entity_prefix,
            event_types: self.event_type,
            statuses: match self.status {
                Status::Committed => Statuses::Committed,
                Status::Conflict => Statuses::Conflict,
                Status::Any => Statuses::Any,
                Status::Ordered => Statuses::Ordered,
            },
        };
        let Self { chain: ChainArgs { chain, server }, data, cursor, monitoring, .. } = self;
        let options = Options { chain, filter, receiver, data, cursor, monitoring };
        selvage_forward::run(|| Ok(server.client()?), options, stop).await?;
        Ok(Exit::Success)
    }

    fn receiver(&self) -> anyhow::Result<Receiver> {
        // The errors name the flag and not the path, in case a secret was given in the path's place.
        let read = |flag, path| {
            fs::read_to_string(path).with_context(|| format!("cannot read the file of {flag}"))
        };
        let url = match (&self.to, &self.to_file) {
            (Some(url), _) => Receiver::check_public_url(url).map(|()| url.clone())?,
            (None, Some(path)) => read("--to-file", path)?,
            (None, None) => unreachable!("clap requires one of them"),
        };
        let secrets = read("--secret-file", &self.secret_file)?.parse()?;
        Ok(Receiver::new(&url, secrets, self.to_ca_cert.as_deref(), self.timeout.0)?)
    }
}
