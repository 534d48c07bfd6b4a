//! The part of a block that its signature covers, in the form that receipts and anchors carry.

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, block, stamp};
use selvage_proto::{
    common::{
        Block, BlockHeader, BlockMetadata, LastConfig, Metadata, MetadataSignature,
        OrdererBlockMetadata,
    },
    selvage::v1::BlockStamp,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Hex, ReceiptError, text::Base64};

/// A block's header, stamp and signature, without its entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignedBlock {
    pub(crate) number: u64,
    pub(crate) hash: Hex,
    pub(crate) previous_hash: Hex,
    pub(crate) data_hash: Hex,
    pub(crate) time_micros: u64,
    pub(crate) entries: u32,
    pub(crate) merkle_root: Hex,
    pub(crate) previous_stamp_hash: Hex,
    signature_header: Base64,
    signature: Base64,
}

impl SignedBlock {
    /// Extracts the signed part of `block`, or returns `None` if the block is unsigned or
    /// malformed.
    pub(crate) fn of(block: &Block) -> Option<Self> {
        let (header, stamp) = (block.header.as_ref()?, stamp::read(block)?);
        let slot = block::slots(block).get(block::SIGNATURES_SLOT)?.clone();
        let signed = Metadata::decode(slot).ok()?.signatures.into_iter().next()?;
        Some(Self {
            number: header.number,
            hash: Hex(block::hash(header)),
            previous_hash: Hex::from_slice(&header.previous_hash)?,
            data_hash: Hex::from_slice(&header.data_hash)?,
            time_micros: stamp.time_micros,
            entries: stamp.entries,
            merkle_root: Hex::from_slice(&stamp.merkle_root)?,
            previous_stamp_hash: Hex::from_slice(&stamp.previous_stamp_hash)
                .unwrap_or(Self::NO_STAMP),
            signature_header: Base64(signed.signature_header),
            signature: Base64(signed.signature),
        })
    }

    /// Checks the parts that a valid signature does not cover.
    pub(crate) fn check_form(&self) -> Result<(), ReceiptError> {
        if !has_no_trailing_bytes(&self.signature.0) {
            return Err(ReceiptError::Altered("block.signature"));
        }
        if self.hash.0 != block::hash(&self.header()) {
            return Err(ReceiptError::Altered("block.hash"));
        }
        Ok(())
    }

    pub(crate) fn stamp_hash(&self) -> Hex {
        Hex(Sha256::digest(self.stamp()).into())
    }

    /// The value that represents the empty `previous_stamp_hash` of block 1.
    pub(crate) const NO_STAMP: Hex = Hex([0; 32]);

    fn header(&self) -> BlockHeader {
        BlockHeader {
            number: self.number,
            previous_hash: self.previous_hash.to_bytes(),
            data_hash: self.data_hash.to_bytes(),
        }
    }

    fn stamp(&self) -> Bytes {
        let stamp = BlockStamp {
            time_micros: self.time_micros,
            merkle_root: self.merkle_root.to_bytes(),
            previous_stamp_hash: match self.previous_stamp_hash {
                Self::NO_STAMP => Bytes::new(),
                hash => hash.to_bytes(),
            },
            entries: self.entries,
        };
        stamp.encode_to_vec().into()
    }

    /// Reconstructs the block that was signed, without its entries.
    pub(crate) fn rebuild(&self, last_config: BlockNumber) -> Block {
        let value = OrdererBlockMetadata {
            last_config: Some(LastConfig { index: last_config.0 }),
            consenter_metadata: self.stamp(),
        };
        let signature = MetadataSignature {
            signature_header: self.signature_header.0.clone(),
            signature: self.signature.0.clone(),
            ..MetadataSignature::default()
        };
        let slot = Metadata { value: value.encode_to_vec().into(), signatures: vec![signature] };
        let mut metadata = BlockMetadata { metadata: vec![Bytes::new(); block::SLOTS] };
        metadata.metadata[block::SIGNATURES_SLOT] = slot.encode_to_vec().into();
        Block { header: Some(self.header()), data: None, metadata: Some(metadata) }
    }
}

/// Returns whether a DER-encoded ECDSA signature holds its two numbers and nothing more. Fabric-X's
/// verification ignores trailing bytes, so it would not notice them.
fn has_no_trailing_bytes(signature: &[u8]) -> bool {
    let [_, _, _, r_bytes, from_r @ ..] = signature else { return false };
    let from_s = from_r.get(usize::from(*r_bytes)..);
    matches!(from_s, Some([_, s_bytes, s @ ..]) if s.len() == usize::from(*s_bytes))
}
