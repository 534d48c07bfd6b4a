//! Finds the config blocks among a replica's stored blocks.
//!
//! The stored blocks are used and not the applied state, which is behind them after a restart. So the
//! path covers every block that the replica can serve.

use selvage_ledger::BlockNumber;
use selvage_proof::{ConfigPath, Genesis};

use crate::{Chain, Error, Unavailable, ledger::ReplicaLedger};

impl Chain {
    /// Returns the chain's config blocks, up to this replica's newest block.
    pub async fn config_path(&self) -> Result<ConfigPath, Unavailable> {
        let replica = self.replica()?;
        let height = replica.ledger.chain_store.extent().blocks;
        let known = replica.ledger.config_path.lock().clone();
        match known {
            Some((blocks, path)) if blocks >= height => Ok(path),
            _ => replica.ledger.read(move |ledger| extend(ledger, known, height)).await,
        }
    }
}

/// Extends the `known` path to `height` blocks, and caches the result. Performs blocking I/O.
fn extend(
    ledger: &ReplicaLedger,
    known: Option<(u64, ConfigPath)>,
    height: u64,
) -> Result<ConfigPath, Error> {
    let invalid = || Error::Inconsistent("the stored config blocks do not follow from block 0");
    let mut path = match known {
        Some((_, path)) => path,
        None => ConfigPath::new(&Genesis::new(ledger.setup.identity.genesis()).or(Err(invalid()))?),
    };
    // Each block names the last config block, and a config block names itself.
    let (mut found, mut next) = (Vec::new(), BlockNumber::last_of(height));
    while let Some(number) = next.filter(|number| *number > path.latest().number()) {
        let named = ledger.chain_store.last_config(number)?.ok_or_else(invalid)?;
        if named < number {
            next = Some(named);
        } else {
            found.push(ledger.chain_store.block(number)?.ok_or_else(invalid)?);
            next = number.previous();
        }
    }
    found.iter().rev().try_for_each(|block| path.push(block)).or(Err(invalid()))?;
    *ledger.config_path.lock() = Some((height, path.clone()));
    Ok(path)
}
