//! The receipts whose blocks a chain must still have.

use std::path::PathBuf;

use anyhow::Context;
use selvage_ledger::BlockNumber;
use selvage_proof::{CheckpointError, Genesis, LogEntry, Receipt, ReceiptError, Trust};

use super::LogFinding;

/// Receipts that have not been verified yet.
#[derive(Default)]
pub struct Receipts {
    /// Each receipt, with the file that it came from.
    pub files: Vec<(PathBuf, Receipt)>,
    /// The namespace of the chain's events.
    pub namespace: String,
}

/// What a verified receipt says about its chain.
#[derive(Clone, Debug)]
pub struct KeptReceipt {
    /// The id of the receipt's event.
    pub event_id: String,
    /// The number of the event's block.
    pub block: BlockNumber,
    pub(super) entry: LogEntry,
}

impl Receipts {
    /// Verifies the receipts. A forged one says nothing against the chain, so it is an error.
    ///
    /// A restore that a receipt names is not judged here. What counts is the chain as it is now.
    pub fn verify(&self, genesis: &Genesis) -> anyhow::Result<Vec<KeptReceipt>> {
        let verify = |(path, receipt): &(PathBuf, Receipt)| {
            let mut trust = Trust::new(genesis, &self.namespace);
            let proved = match receipt.verify_with(&trust) {
                Err(ReceiptError::Checkpoint(CheckpointError::Restored(hash))) => {
                    trust.demands.accepted_restores.push(hash);
                    receipt.verify_with(&trust)
                }
                proved => proved,
            };
            let proved =
                proved.with_context(|| format!("cannot use the receipt {}", path.display()))?;
            let (block, entry) = (proved.height.block, proved.log_entry);
            Ok(KeptReceipt { event_id: proved.event.id, block, entry })
        };
        self.files.iter().map(verify).collect()
    }
}

impl KeptReceipt {
    pub(super) fn gone(&self) -> LogFinding {
        LogFinding::ReceiptGone(self.event_id.clone(), self.block)
    }
}
