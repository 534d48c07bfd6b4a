//! The `selvage chain init` command.

use clap::Args;
use selvage_config::{Ordering, settings};
use selvage_telemetry::logging;
use serde_json::json;

use crate::{
    client::{
        exit::Exit,
        print::{OutputArgs, property},
    },
    start::SettingsArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain init --set chain=orders
  selvage chain init --config cluster.yaml --set data-path=./data-1

Run it once, with the settings of the chain's first replica, before that replica starts. It generates
the chain's identity (block 0 and keys) if there is none, and records there that the chain exists.
For a chain that has lost its volumes, use `selvage chain restore` instead. `selvage dev` and the
Kubernetes operator do not need this command.")]
pub(super) struct Init {
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    style: OutputArgs,
}

impl Init {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let (config, _) = settings::load::<Ordering>("ordering", &self.settings.sources())?;
        logging::init(&config.logging)?;
        let founded = selvage_start::init_chain(&config)?;
        let (data, identity) = (founded.directory.display(), founded.identity.display());
        let summary = json!({"chain": config.chain, "data": data.to_string(), "identity": identity.to_string()});
        let rows = [
            property("founded", &config.chain),
            property("data", data),
            property("identity", identity),
        ];
        self.style.show(&summary, rows).map(|()| Exit::Success)
    }
}
