//! What the ledger keeps of a pruned block: enough to recognise the block when an orderer sends it
//! again, and to give it back its statuses.

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, Hash, block};
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;

use crate::{Invalid, Verified, chain::header};

/// A block as the ledger has it.
pub(crate) enum Stored {
    Whole(Block),
    Pruned(Outline),
}

/// The record that replaces a pruned block.
#[derive(Clone, Message)]
pub(crate) struct Outline {
    /// The hash of the block's header.
    #[prost(bytes = "bytes", tag = "1")]
    pub hash: Bytes,
    /// The hash of the block's signatures and its other metadata, without the statuses.
    #[prost(bytes = "bytes", tag = "2")]
    metadata_hash: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    statuses: Bytes,
    /// The number of the config block that was active for the block.
    #[prost(uint64, tag = "4")]
    config_block: u64,
    /// A config block is kept whole, because the sidecar needs it to start and to verify other
    /// blocks. The other fields are then empty.
    #[prost(message, optional, tag = "5")]
    whole: Option<Block>,
}

/// Why a block from an orderer is not the one that was pruned.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Difference {
    #[error("its block has another hash than the one that this sidecar committed")]
    Hash,
    #[error("its block is refused")]
    Invalid(#[from] Invalid),
}

impl Outline {
    pub(crate) fn of(verified: Verified) -> Self {
        if verified.config().is_some() {
            return Self { whole: Some(verified.block), ..Self::default() };
        }
        Self {
            hash: Bytes::copy_from_slice(&verified.hash),
            metadata_hash: Bytes::copy_from_slice(&metadata_hash(&verified.block)),
            statuses: Bytes::copy_from_slice(block::statuses(&verified.block)),
            config_block: verified.config_block().0,
            whole: None,
        }
    }

    pub(crate) fn config_block(&self) -> BlockNumber {
        BlockNumber(self.config_block)
    }

    /// Checks that `block` is the pruned block, and returns it with its statuses. `config` is the
    /// block [`Self::config_block`].
    pub(crate) fn fill(&self, mut block: Block, config: &Block) -> Result<Block, Difference> {
        let header = header(&block)?;
        if self.hash != block::hash(header)[..] {
            return Err(Difference::Hash);
        }
        block.data.as_ref().ok_or(Invalid::Incomplete)?;
        if header.data_hash != block::data_hash(block::entries(&block))[..] {
            return Err(Invalid::DataHash.into());
        }
        // Each party of a Fabric-X orderer may have collected other signatures for the same block.
        if self.metadata_hash != metadata_hash(&block)[..] {
            let config = ChannelConfig::from_block(config).map_err(Invalid::Genesis)?;
            config.verify_block(&block, self.config_block()).map_err(Invalid::from)?;
        }
        block::set_statuses(&mut block, self.statuses.clone());
        Ok(block)
    }
}

impl From<Outline> for Stored {
    fn from(mut outline: Outline) -> Self {
        outline.whole.take().map_or(Self::Pruned(outline), Self::Whole)
    }
}

fn metadata_hash(block: &Block) -> Hash {
    let mut slots = block::slots(block).to_vec();
    slots[block::STATUSES_SLOT].clear();
    block::data_hash(&slots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{ChainBuilder, good};

    #[test]
    fn only_the_pruned_block_fills_its_outline_and_it_gets_the_stored_statuses() {
        let mut builder = ChainBuilder::new();
        let rival = builder.draft(vec![good("rival")], 0);
        builder.add(vec![good("a"), good("b")]);
        block::set_statuses(&mut builder.blocks[1], Bytes::from_static(&[1, 3]));
        let (genesis, stored) = (&builder.blocks[0], &builder.blocks[1]);
        let outline = Outline::of(builder.verified().1.remove(1));
        assert_eq!(outline.encoded_len(), 70 + 2);
        let fill = |change: &dyn Fn(&mut Block)| {
            let mut block = stored.clone();
            change(&mut block);
            outline.fill(block, genesis)
        };

        let forged = fill(&|it| block::set_statuses(it, Bytes::from_static(&[1, 1])));
        assert_eq!(&forged.unwrap(), stored);
        assert!(matches!(fill(&|it| *it = rival.clone()), Err(Difference::Hash)));
        let refused = |change: &dyn Fn(&mut Block)| match fill(change) {
            Err(Difference::Invalid(why)) => why,
            other => panic!("{other:?}"),
        };
        assert!(matches!(refused(&|it| it.data = rival.data.clone()), Invalid::DataHash));
        assert!(matches!(refused(&|it| it.metadata = None), Invalid::Incomplete));
        let stolen = refused(&|it| it.metadata = rival.metadata.clone());
        assert!(matches!(stolen, Invalid::Signatures(_)));

        let signed_again = fill(&|it| builder.channel.sign_block(it, 0)).unwrap();
        assert_ne!(signed_again.metadata, stored.metadata);
        assert_eq!(block::statuses(&signed_again), [1, 3]);
    }
}
