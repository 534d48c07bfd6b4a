//! A SubChain block's stamp: its time and Merkle root, which the block's signature covers and its
//! hash does not. Block 0 has none.

use bytes::Bytes;
use selvage_proto::{
    common::{Block, Metadata, OrdererBlockMetadata},
    decode,
    selvage::v1::BlockStamp,
};
use sha2::{Digest, Sha256};

use crate::{BlockNumber, Hash, block};

/// The id of the last entry of block `number`, if that block's time is before that of the block
/// before it. Only the chain itself can give an entry such an id.
pub fn correction_id(number: BlockNumber) -> String {
    format!("SYSTEM:clock:{number}")
}

/// The block's stamp.
pub fn read(block: &Block) -> Option<BlockStamp> {
    decode(encoded(block)?).ok()
}

/// The hash of the block's stamp, which the next stamp names.
pub fn hash(block: &Block) -> Option<Hash> {
    Some(Sha256::digest(encoded(block)?).into())
}

/// The block's stamp, as it was signed.
pub fn encoded(block: &Block) -> Option<Bytes> {
    let slot = block::slots(block).get(block::SIGNATURES_SLOT)?.clone();
    let value = decode::<Metadata>(slot).ok()?.value;
    Some(decode::<OrdererBlockMetadata>(value).ok()?.consenter_metadata).filter(|it| !it.is_empty())
}
