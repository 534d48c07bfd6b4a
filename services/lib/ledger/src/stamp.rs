//! Reads a SubChain block's stamp, which holds its time and Merkle root. The block's signature
//! covers the stamp, but the block's hash does not. Block 0 has no stamp.

use bytes::Bytes;
use selvage_proto::{
    common::{Block, Metadata, OrdererBlockMetadata},
    decode,
    selvage::v1::BlockStamp,
};
use sha2::{Digest, Sha256};

use crate::{BlockNumber, Hash, block};

/// Returns the id of the `clock_corrected` event, which must be the last entry of block `number` if
/// that block's time is earlier than its predecessor's. Clients cannot submit such an id.
pub fn correction_id(number: BlockNumber) -> String {
    format!("SYSTEM:clock:{number}")
}

/// Returns the block's decoded stamp.
pub fn read(block: &Block) -> Option<BlockStamp> {
    decode(encoded(block)?).ok()
}

/// Returns the hash of the block's stamp, which the next block's stamp includes.
pub fn hash(block: &Block) -> Option<Hash> {
    Some(Sha256::digest(encoded(block)?).into())
}

/// Returns the bytes of the block's stamp, exactly as they were signed.
pub fn encoded(block: &Block) -> Option<Bytes> {
    let slot = block::slots(block).get(block::SIGNATURES_SLOT)?.clone();
    let value = decode::<Metadata>(slot).ok()?.value;
    Some(decode::<OrdererBlockMetadata>(value).ok()?.consenter_metadata).filter(|it| !it.is_empty())
}
