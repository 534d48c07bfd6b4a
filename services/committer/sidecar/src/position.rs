//! Resuming a chain in the middle of a ledger, without verifying all of its blocks again.

use std::sync::Arc;

use selvage_ledger::{BlockNumber, Status, Tip, block};

use crate::{
    ChainVerifier, Error, Invalid,
    chain::{ActiveConfig, header},
    ledger::outline::Stored,
};

/// The state needed to resume processing a chain at some height, which is derived from the blocks
/// before it.
#[derive(Clone, Debug, Default)]
pub struct Position {
    pub(crate) chain: ChainVerifier,
    /// Whether the snapshot namespaces are reserved, according to the latest config that both
    /// became active and committed.
    pub(crate) snapshots_reserved: bool,
}

impl Position {
    /// Computes the position before block `next` of a ledger whose blocks are verified and have
    /// statuses. It reads block 0, the block before `next`, and the config blocks back to the last
    /// one that committed. Config blocks are never pruned.
    pub(crate) fn before(
        next: BlockNumber,
        read: impl Fn(BlockNumber) -> Result<Stored, Error>,
    ) -> Result<Self, Error> {
        let Some(mut number) = next.previous() else {
            return Ok(Self::default());
        };
        let Stored::Whole(first) = read(BlockNumber::GENESIS)? else {
            return Err(Error::Block(BlockNumber::GENESIS, Invalid::Incomplete));
        };
        let genesis =
            ActiveConfig::genesis(&first).map_err(|why| Error::Block(BlockNumber::GENESIS, why))?;
        let mut stored = read(number)?;
        let last_hash = match &stored {
            Stored::Whole(block) => header(block).map(block::hash),
            Stored::Pruned(it) => it.hash[..].try_into().map_err(|_| Invalid::Incomplete),
        };
        let last_hash = last_hash.map_err(|why| Error::Block(number, why))?;

        let tip = Tip { next, hash: Some(last_hash) };
        let mut position =
            Self { chain: ChainVerifier { tip, active_config: None }, snapshots_reserved: false };
        loop {
            if let Stored::Whole(block) = &stored
                && let Some(found) = genesis.successor(number, block).map(Arc::new)
            {
                position.chain.active_config.get_or_insert(Arc::clone(&found));
                if block::statuses(block).first() == Some(&(Status::COMMITTED.0 as u8)) {
                    position.snapshots_reserved = found.config.reserves_snapshots();
                    break;
                }
            }
            let Some(previous) = number.previous() else { break };
            // Even an invalid config block may give its own number as the last config, so always
            // step back by at least one block.
            number = previous.min(match &stored {
                Stored::Whole(block) => {
                    selvage_policy::last_config_index(block).unwrap_or(previous)
                }
                Stored::Pruned(outline) => outline.config_block(),
            });
            stored = read(number)?;
        }
        Ok(position)
    }
}
