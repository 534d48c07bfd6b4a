//! Builds blocks, and computes their hashes and the bytes that orderers sign.

use bytes::Bytes;
use selvage_encoding::der::{self, OCTET_STRING, SEQUENCE};
use selvage_proto::common::{Block, BlockData, BlockHeader, BlockMetadata};
use sha2::{Digest, Sha256};

use crate::{BlockNumber, Hash};

/// The metadata slot with the orderers' signatures.
pub const SIGNATURES_SLOT: usize = 0;
/// The metadata slot in which older orderers give the number of the last config block.
pub const LAST_CONFIG_SLOT: usize = 1;
/// The metadata slot in which a committer stores one status byte per entry. No signature covers it.
pub const STATUSES_SLOT: usize = 2;
/// The minimum number of metadata slots in a block.
pub const SLOTS: usize = 5;

/// Returns an unsigned block of `entries`. For block 0, `previous_hash` is empty.
pub fn new(number: BlockNumber, previous_hash: &[u8], entries: Vec<Bytes>) -> Block {
    Block {
        header: Some(BlockHeader {
            number: number.0,
            previous_hash: Bytes::copy_from_slice(previous_hash),
            data_hash: Bytes::copy_from_slice(&data_hash(&entries)),
        }),
        data: Some(BlockData { data: entries }),
        metadata: Some(BlockMetadata { metadata: vec![Bytes::new(); SLOTS] }),
    }
}

/// Returns the number in the block's header, or 0 if it has no header.
pub fn number(block: &Block) -> BlockNumber {
    BlockNumber(block.header.as_ref().map_or(0, |header| header.number))
}

/// Returns the block's entries, in order.
pub fn entries(block: &Block) -> &[Bytes] {
    block.data.as_ref().map_or(&[], |data| &data.data)
}

/// Returns the block's metadata slots.
pub fn slots(block: &Block) -> &[Bytes] {
    block.metadata.as_ref().map_or(&[], |metadata| &metadata.metadata)
}

/// Returns the status byte of each entry. It is empty if no Committer has stored the block.
pub fn statuses(block: &Block) -> &[u8] {
    slots(block).get(STATUSES_SLOT).map_or(&[], |slot| slot)
}

/// Replaces the status bytes, which no hash or signature covers.
pub fn set_statuses(block: &mut Block, statuses: Bytes) {
    let slots = block.metadata.as_mut().map(|metadata| &mut metadata.metadata);
    if let Some(slot) = slots.and_then(|slots| slots.get_mut(STATUSES_SLOT)) {
        *slot = statuses;
    }
}

/// Returns the block's hash, which is the `previous_hash` of the next block.
pub fn hash(header: &BlockHeader) -> Hash {
    Sha256::digest(header_bytes(header)).into()
}

/// Returns the hash of a block's entries, each preceded by its length.
pub fn data_hash(entries: &[Bytes]) -> Hash {
    let mut hash = Sha256::new();
    for entry in entries {
        hash.update((entry.len() as u32).to_be_bytes());
        hash.update(entry);
    }
    hash.finalize().into()
}

/// Returns the bytes that an orderer signs: its signature header, the block's header, and the value
/// in [`SIGNATURES_SLOT`].
pub fn signed_bytes(signer_header: &[u8], header: &BlockHeader, value: &[u8]) -> Vec<u8> {
    sequence(None, &[signer_header, &header_bytes(header), value])
}

fn header_bytes(header: &BlockHeader) -> Vec<u8> {
    sequence(Some(header.number.into()), &[&header.previous_hash, &header.data_hash])
}

/// Encodes a DER SEQUENCE of an optional INTEGER followed by OCTET STRINGs.
fn sequence(number: Option<i128>, strings: &[&[u8]]) -> Vec<u8> {
    let content = number.map_or(0, der::integer_size)
        + strings.iter().map(|string| der::size(string.len())).sum::<usize>();
    let mut bytes = Vec::with_capacity(der::size(content));
    let out = &mut |part: &[u8]| bytes.extend_from_slice(part);
    der::header(out, SEQUENCE, content);
    if let Some(number) = number {
        der::integer(out, number);
    }
    strings.iter().for_each(|string| der::element(out, OCTET_STRING, string));
    bytes
}
