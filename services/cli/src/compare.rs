//! The `selvage compare` command: its arguments and its report.

use std::{
    io::{self, Write},
    process::ExitCode,
    str::FromStr,
};

use anyhow::{bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};
use selvage_admin::compare::{Comparison, Difference, Summary};
use selvage_config::{Endpoint, Logging, TlsMode};
use selvage_serve::shutdown;
use selvage_telemetry::{Causes, logging};
use serde_json::json;

use crate::{
    arguments::ArgumentError,
    grpc_tls::{self, TlsArgs},
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage compare sidecar:4001 shadow:4001
  selvage compare sidecar:4001 shadow:4001 --from 5000 --to newest --tls-ca ca.pem

Exit codes:
  0    no status differs
  1    a status differs
  2    the sidecars cannot be compared, or they have no status in common after block 0
  130  it was interrupted before the block in --to or, without --to, before the last block that
       SIDECAR had at the start")]
pub(crate) struct Compare {
    /// The address of the production sidecar, Fabric-X's or Selvage's
    #[arg(value_name = "SIDECAR")]
    sidecar: Endpoint,
    /// The address of the sidecar of a second Committer that follows the same chain
    #[arg(value_name = "SHADOW")]
    shadow: Endpoint,
    /// The first block to compare
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: u64,
    /// The last block to compare, or `newest` for the last one that SIDECAR has now [default:
    /// follow until Ctrl-C]
    #[arg(long, value_name = "N")]
    to: Option<Last>,
    /// Print each difference, and then the summary, as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: TlsArgs,
    /// The TLS mode for SHADOW, if it differs from that for SIDECAR
    #[arg(long, value_name = "MODE", value_parser = grpc_tls::modes())]
    shadow_tls: Option<TlsMode>,
}

#[derive(Clone, Copy)]
enum Last {
    Newest,
    Block(u64),
}

impl FromStr for Last {
    type Err = ArgumentError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "newest" => Ok(Self::Newest),
            _ => text.parse().map(Self::Block).map_err(|_| ArgumentError::LastBlock),
        }
    }
}

impl Compare {
    pub(crate) async fn run(self) -> ExitCode {
        ExitCode::from(self.compare().await.unwrap_or_else(|error| {
            eprintln!("error: {}", Causes(error.as_ref()));
            2
        }))
    }

    async fn compare(&self) -> anyhow::Result<u8> {
        logging::init(&Logging { log_spec: "warn".into(), ..Logging::default() })?;
        let sidecars = [(&self.sidecar, None), (&self.shadow, self.shadow_tls)];
        let sidecars = sidecars.map(|(endpoint, mode)| (endpoint.clone(), self.tls.settings(mode)));
        let mut comparison = Comparison::begin(sidecars, self.from).await?;
        let [height, shadow_height] = comparison.heights();
        let end = self.to.map(|last| match last {
            Last::Newest => height,
            Last::Block(number) => number.saturating_add(1),
        });
        ensure!(end.is_none_or(|end| end > self.from), "there is no block from --from to --to");

        let stop = shutdown::on_signal()?;
        eprintln!("{} has {height} blocks, and {} has {shadow_height}", self.sidecar, self.shadow);
        let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        while Some(comparison.summary.next) != end
            && let Some(differences) = stop.run_until_cancelled(comparison.step()).await
        {
            for difference in differences? {
                line.suspend(|| writeln!(io::stdout(), "{}", self.difference(difference)))?;
            }
            line.set_message(counts(comparison.summary));
        }
        drop(line);

        let summary = comparison.summary;
        let Summary { next, blocks, entries, differences, unknown, compared } = summary;
        let fields = json!({"blocks": blocks, "entries": entries, "differences": differences,
            "unknown": unknown, "next_block": next});
        writeln!(io::stdout(), "{}", if self.json { fields.to_string() } else { counts(summary) })?;
        Ok(match differences {
            0 if next < end.unwrap_or(height) => 130,
            0 if compared == 0 => {
                bail!("nothing was compared: no status after block 0 is known to both")
            }
            0 => 0,
            _ => 1,
        })
    }

    fn difference(&self, Difference { height, id, statuses }: Difference) -> String {
        let [first, second] = statuses;
        if self.json {
            let fields = json!({"block": height.block.0, "index": height.index, "id": id,
                "sidecar": first.0, "shadow": second.0});
            return fields.to_string();
        }
        let id = id.map(|id| format!(", id {id:?}")).unwrap_or_default();
        format!("{height}{id}: {} gives {first}, {} gives {second}", self.sidecar, self.shadow)
    }
}

fn counts(Summary { next, blocks, entries, differences, unknown, .. }: Summary) -> String {
    format!(
        "{blocks} blocks, {entries} entries: {differences} differ, {unknown} unknown to a sidecar. \
         Next is block {next}."
    )
}
