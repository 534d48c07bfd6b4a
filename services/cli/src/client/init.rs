//! The `selvage chain init` command.

use clap::Args;
use selvage_config::{Ordering, settings};
use selvage_telemetry::logging;
use serde_json::json;

use super::{
    Exit,
    print::{Style, property},
};
use crate::start::SettingsArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain init --set chain=orders
  selvage chain init --config cluster.yaml --set data-path=./data-1

Give it the settings of the chain's first replica, before that starts. It makes the chain's identity if
there is none, and notes the founding there. A chain that has lost its volumes needs
`selvage chain restore` instead. `selvage dev` and the operator found their chains themselves.")]
pub(super) struct Init {
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    style: Style,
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
        self.style.show(&summary, rows).map(|()| Exit::Done)
    }
}
