//! The `selvage chain unfinished` and `selvage chain settle` commands.

use anyhow::ensure;
use clap::{ArgGroup, Args, ValueEnum};
use selvage_client::rest::{Settlement, Transaction, TransactionStatus};

use super::{Exit, Plain};
use crate::client::print;

#[derive(Args)]
#[command(
    group = ArgGroup::new("which").required(true),
    after_help = "Examples:
  selvage chain settle rollback --id move-1 --chain warehouse
  selvage chain settle forget --peer warehouse --chain orders

A choice that differs from the source's decision leaves the event on one chain only. The chain records
each settlement as an event of SYSTEM."
)]
pub(crate) struct Settle {
    action: Action,
    /// The id of the transaction to settle
    #[arg(long, group = "which")]
    id: Option<String>,
    /// Settle every transaction with this other chain to which the action applies
    #[arg(long, value_name = "NAME", group = "which")]
    peer: Option<String>,
    #[command(flatten)]
    plain: Plain,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// On the destination chain: commit the prepared event
    Commit,
    /// On the destination chain: roll back the prepared event
    Rollback,
    /// On the source chain: keep the decision, but stop sending it to the destination
    Forget,
}

impl Settle {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let (chain, mut ids) = (self.plain.target.chain()?, Vec::from_iter(self.id));
        let settlement = match self.action {
            Action::Commit => Settlement::Commit,
            Action::Rollback => Settlement::Rollback,
            Action::Forget => Settlement::Forget,
        };
        if let Some(peer) = &self.peer {
            let applies = |it: &Transaction| match (settlement, it.status) {
                (_, TransactionStatus::Pending) => false,
                (Settlement::Forget, TransactionStatus::Prepared) => false,
                (Settlement::Forget, _) => it.destination == *peer,
                (_, status) => status == TransactionStatus::Prepared && it.source == *peer,
            };
            let unfinished = chain.unfinished_transactions().await?.into_iter();
            ids.extend(unfinished.filter(applies).map(|it| it.transaction_id));
            ensure!(
                !ids.is_empty(),
                "the action applies to no transaction with {peer}; `selvage chain unfinished` lists them"
            );
        }
        for id in ids {
            self.plain.confirm(&chain.settle(&id, settlement).await?)?;
        }
        Ok(Exit::Done)
    }
}

pub(super) async fn list(plain: Plain) -> anyhow::Result<Exit> {
    let unfinished = plain.target.chain()?.unfinished_transactions().await?;
    if plain.style.json {
        return unfinished.iter().try_for_each(print::json).map(|()| Exit::Done);
    }
    let row = |it: Transaction| {
        let status = serde_json::json!(it.status).as_str().unwrap_or_default().into();
        [it.transaction_id, it.source, it.destination, status, print::short(&it.message)]
    };
    let header = ["ID", "SOURCE", "DESTINATION", "STATUS", "MESSAGE"];
    print::table(Some(header), unfinished.into_iter().map(row)).map(|()| Exit::Done)
}
