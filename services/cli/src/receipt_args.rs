//! The flags that say what a receipt must prove.

use clap::{Args, ValueEnum};
use selvage_client::rest::{ReceiptOptions, Wait};

#[derive(Args)]
pub(crate) struct ReceiptArgs {
    /// What the receipt must prove [default: the outcome, if the chain can prove outcomes]
    #[arg(long, value_name = "STAGE")]
    wait: Option<Stage>,
    /// Wait until the chain's witnesses have seen the event's block
    #[arg(long)]
    witnessed: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    /// Only the ordering, which needs no Committer
    Ordered,
    /// The outcome. It is an error if the chain cannot prove outcomes
    Committed,
}

impl ReceiptArgs {
    pub(crate) fn options(&self) -> ReceiptOptions {
        let wait = self.wait.map(|stage| match stage {
            Stage::Ordered => Wait::Ordered,
            Stage::Committed => Wait::Committed,
        });
        ReceiptOptions { wait, witnessed: self.witnessed }
    }
}
