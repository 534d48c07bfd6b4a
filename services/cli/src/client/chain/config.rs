//! The `selvage chain config` command.

use selvage_client::rest::ConfigChange;
use selvage_import::export;

use crate::client::{
    confirm::CommonArgs,
    exit::Exit,
    print::{self, property},
};

pub(super) async fn show(common: CommonArgs) -> anyhow::Result<Exit> {
    let config = common.target.chain()?.config().await?;
    let mut rows = vec![property("config", config.sequence), property("block", config.block)];
    rows.extend(
        config.keys.iter().map(|it| property(&format!("{} key", it.role), &it.fingerprint)),
    );
    rows.extend(config.organisations.iter().map(|it| property("organisation", &it.name)));
    common.style.show(&config, rows)?;
    if !common.style.json && !config.changes.is_empty() {
        let row = |it: ConfigChange| {
            let time = export::time(&it.timestamp.to_string());
            let by = if it.administrator.is_empty() { "-".into() } else { it.administrator };
            [it.sequence.to_string(), it.block.to_string(), time, by, it.changes.join(", ")]
        };
        print::line("")?;
        let header = ["CONFIG", "BLOCK", "TIME", "BY", "CHANGES"];
        print::table(Some(header), config.changes.into_iter().map(row))?;
    }
    Ok(Exit::Success)
}
