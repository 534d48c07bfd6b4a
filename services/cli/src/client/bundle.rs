//! The `selvage proof bundle` command.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, ensure};
use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use selvage_client::rest::{Chain, RawJson, ReceiptOptions};
use selvage_proof::{
    Receipt,
    bundle::{BundleError, Found, Writer, by_entry, further_receipts},
};

use crate::{
    client::{
        conditions::{ConditionArgs, report_no_match},
        patience::PatienceArgs,
        search::Query,
    },
    receipt_args::ReceiptArgs,
    server::ChainArgs,
};

/// How many receipts are requested at a time.
const REQUESTS_MAX: usize = 4;
/// How often a receipt is requested again, if it comes from a replica that lacks a config block.
const STALE_RETRIES_MAX: usize = 20;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage proof bundle lot=007 --from 2026-03-01 > lot-007.jsonl
  selvage proof verify lot-007.jsonl --genesis genesis.block

A bundle proves each of its events. It does not prove that no other event matches the conditions. It
also shows the other events of each atomic group that has a matching event.")]
pub(crate) struct Bundle {
    /// The namespace that holds the chain's events
    #[arg(long, value_name = "NAME", default_value = "events")]
    namespace: String,
    #[command(flatten)]
    receipts: ReceiptArgs,
    #[command(flatten)]
    patience: PatienceArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    target: ChainArgs,
}

/// Gets receipts for a bundle.
struct Receipts<'a> {
    chain: &'a Chain,
    patience: &'a PatienceArgs,
    options: ReceiptOptions,
}

impl Bundle {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let query = Query {
            chain: self.target.chain()?,
            conditions: self.conditions.into_conditions(),
            newest_first: false,
            limit: u64::MAX,
            patience: self.patience,
        };
        let options = self.receipts.options();
        let receipts = &Receipts { chain: &query.chain, patience: &query.patience, options };
        let (mut writer, mut out) = (Writer::default(), BufWriter::new(io::stdout().lock()));
        let (namespace, mut ordering_only) = (&self.namespace, None);
        let mut write = async |found: &[Found]| {
            let entries = by_entry(found);
            let get =
                |ids: Vec<String>| async move { anyhow::Ok((receipts.get(&ids[0]).await?, ids)) };
            let mut fetched = stream::iter(entries).map(get).buffered(REQUESTS_MAX);
            while let Some(((receipt, why), ids)) = fetched.try_next().await? {
                ordering_only = ordering_only.take().or(why);
                let disclosures = receipts.other_disclosures(&receipt, namespace, &ids).await?;
                let mut lines = writer.add(receipt, namespace, &ids, &disclosures);
                for _ in 0..STALE_RETRIES_MAX {
                    let Err(BundleError::Stale) = lines else { break };
                    lines =
                        writer.add(receipts.get(&ids[0]).await?.0, namespace, &ids, &disclosures);
                }
                let lines = lines.with_context(|| format!("cannot add the event {:?}", ids[0]))?;
                out.write_all(lines.as_bytes())?;
            }
            anyhow::Ok(())
        };
        // A bundle has the order of the chain. A search with `current` has not, so its results wait.
        let mut unsorted = Vec::new();
        let take = async |page: Vec<RawJson>| {
            let found = page.iter().map(|event| serde_json::from_str(event.get()));
            let found = found.collect::<Result<Vec<Found>, _>>()?;
            if query.conditions.current {
                unsorted.extend(found);
                return Ok(());
            }
            write(&found).await
        };
        let count = query.for_each_page(take).await?;
        unsorted.sort_by_key(Found::place);
        write(&unsorted).await?;
        if count == 0 {
            report_no_match(&query.conditions);
        }
        ensure!(count > 0, "no bundle was written, because it would prove nothing");
        out.write_all(writer.finish().as_bytes()).and_then(|()| out.flush())?;
        if let Some(why) = ordering_only {
            eprintln!("note: the bundle proves ordering only, because {why}");
        }
        let events = if count == 1 { "event" } else { "events" };
        eprintln!(
            "note: the bundle proves {count} matching {events}, and not that no other matches"
        );
        Ok(())
    }
}

impl Receipts<'_> {
    /// Returns the disclosures of the events `ids`, except the first, whose `receipt` is given.
    async fn other_disclosures(
        &self,
        receipt: &Receipt,
        namespace: &str,
        ids: &[String],
    ) -> anyhow::Result<Vec<String>> {
        let mut disclosures = Vec::new();
        for id in further_receipts(receipt, namespace, ids) {
            disclosures.extend_from_slice(self.get(&id).await?.0.disclosures());
        }
        Ok(disclosures)
    }

    /// Returns an event's receipt, and the reason if it proves ordering only.
    async fn get(&self, id: &str) -> anyhow::Result<(Receipt, Option<String>)> {
        let call = async || self.chain.receipt_with(id, self.options).await;
        let issued = self.patience.retry(call).await;
        let issued = issued.with_context(|| format!("cannot get the receipt of {id:?}"))?;
        Ok((Receipt::parse(issued.json.get().as_bytes())?, issued.ordering_only))
    }
}
