//! The `selvage event summary` command.

use clap::Args;
use jiff::Timestamp;
use selvage_client::rest::BucketSize;

use crate::{
    client::{
        conditions::{ConditionArgs, report_no_match},
        exit::Exit,
        patience::PatienceArgs,
        print::{self, OutputArgs},
    },
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event summary
  selvage event summary lot=007 --from 2026-03-01 --to 2026-04-01
  selvage event summary --type shipped --interval hour --json

It takes the same conditions as `selvage event search`.")]
pub(super) struct Summary {
    /// Count the events of each hour or of each day. Both are in UTC
    #[arg(long, default_value = "day", value_parser = ["hour", "day"])]
    interval: String,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    patience: PatienceArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Summary {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let (size, heading, pattern) = match &*self.interval {
            "hour" => (BucketSize::Hour, "HOUR (UTC)", "%F %R"),
            _ => (BucketSize::Day, "DAY (UTC)", "%F"),
        };
        let (conditions, chain) = (self.conditions.into_conditions(), self.target.chain()?);
        let summary = self.patience.retry(async || chain.summary(&conditions, size).await).await?;
        if summary.total == 0 {
            report_no_match(&conditions);
        }
        if self.style.json {
            return print::json(&summary).map(|()| Exit::Success);
        }
        let period = |start: i64| {
            Timestamp::from_second(start)
                .map_or(start.to_string(), |it| it.strftime(pattern).to_string())
        };
        let periods = summary.buckets.iter().map(|bucket| (period(bucket.start), &bucket.by_type));
        let rows =
            periods.chain([("all".into(), &summary.by_type)]).flat_map(|(period, counts)| {
                counts
                    .iter()
                    .map(move |(kind, count)| [period.clone(), kind.clone(), count.to_string()])
            });
        let total = ["total".into(), String::new(), summary.total.to_string()];
        print::table(Some([heading, "TYPE", "EVENTS"]), rows.chain([total]))?;
        Ok(Exit::Success)
    }
}
