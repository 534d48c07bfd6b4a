//! The `selvage chain unfinished` and `selvage chain settle` commands.

use anyhow::ensure;
use clap::{ArgGroup, Args, ValueEnum};
use selvage_client::rest::{Settlement, Transaction, TransactionStatus};

use crate::client::{confirm::CommonArgs, exit::Exit, print};

#[derive(Args)]
#[command(
    group = ArgGroup::new("which").required(true),
    after_help = "Examples:
  selvage chain settle rollback --id move-1 --chain warehouse
  selvage chain settle forget --peer warehouse --chain orders

If the action differs from what the source chain decided, the event ends up on only one of the two
chains. The chain records each settlement as an event of the entity SYSTEM."
)]
pub(crate) struct Settle {
    /// What to do with the transaction
    action: Action,
    /// The id of the transaction to settle
    #[arg(long, group = "which")]
    id: Option<String>,
    /// Settle every transaction with this other chain to which the action applies
    #[arg(long, value_name = "NAME", group = "which")]
    peer: Option<String>,
    #[command(flatten)]
    common: CommonArgs,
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
        let (chain, mut ids) = (self.common.target.chain()?, Vec::from_iter(self.id));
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
            self.common.confirm(&chain.settle(&id, settlement).await?)?;
        }
        Ok(Exit::Success)
    }
}

pub(super) async fn list(common: CommonArgs) -> anyhow::Result<Exit> {
    let unfinished = common.target.chain()?.unfinished_transactions().await?;
    if common.style.json {
        return unfinished.iter().try_for_each(print::json).map(|()| Exit::Success);
    }
    let row = |it: Transaction| {
        let status = serde_json::json!(it.status).as_str().expect("a status is a string").into();
        [it.transaction_id, it.source, it.destination, status, print::truncate(&it.message)]
    };
    let header = ["ID", "SOURCE", "DESTINATION", "STATUS", "MESSAGE"];
    print::table(Some(header), unfinished.into_iter().map(row)).map(|()| Exit::Success)
}
