//! Verifies that a block is signed by the orderers that a channel config names.

use bytes::Bytes;
use selvage_ledger::{
    BlockNumber,
    block::{self, LAST_CONFIG_SLOT, SIGNATURES_SLOT},
    envelope::is_config,
};
use selvage_proto::{
    common::{
        Block, IdentifierHeader, LastConfig, Metadata, MetadataSignature, OrdererBlockMetadata,
        SignatureHeader,
    },
    decode,
    msppb::{Identity, identity::Creator},
};
use selvage_signature::Checker;
use sha2::{Digest, Sha256};

use super::{ChannelConfig, tree::is_bft};
use crate::msp::{Message, Signatures};

/// Why a block cannot be verified as coming from the orderers.
#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    /// The block lacks its header, or a required metadata slot.
    #[error("its header or metadata is missing")]
    Incomplete,
    /// The block's metadata is not valid protobuf.
    #[error("its metadata does not decode")]
    Decode(#[from] prost::DecodeError),
    /// The block was created under a different config.
    #[error("it names block {named} as the last config, but that is block {expected}")]
    LastConfig {
        /// The last config block according to the block.
        named: BlockNumber,
        /// The block that holds the config in force.
        expected: BlockNumber,
    },
    /// The block's signatures do not satisfy the policy `BlockValidation`.
    #[error("its signatures ({good} good of {total}) do not satisfy the policy BlockValidation")]
    Signatures {
        /// The number of distinct, known signers whose signatures are valid.
        good: usize,
        /// The number of signatures on the block.
        total: usize,
    },
}

impl ChannelConfig {
    /// Checks that `block` was created under this config, which came in `config_block`, and has the
    /// signatures that it requires. The caller must check the block's hashes.
    pub fn verify_block(&self, block: &Block, config_block: BlockNumber) -> Result<(), BlockError> {
        let number = BlockNumber(block.header.as_ref().ok_or(BlockError::Incomplete)?.number);
        let named = last_config_index(block)?;
        let names_itself =
            || named == number && block::entries(block).first().is_some_and(|e| is_config(e));
        if named != config_block && !names_itself() {
            return Err(BlockError::LastConfig { named, expected: config_block });
        }
        self.verify_signatures(block)
    }

    /// Checks the signatures on the block's header against the policy `BlockValidation`.
    pub fn verify_signatures(&self, block: &Block) -> Result<(), BlockError> {
        let header = block.header.as_ref().ok_or(BlockError::Incomplete)?;
        let metadata = slot(block, SIGNATURES_SLOT)?;
        let mut signatures = Signatures::default();
        for signature in &metadata.signatures {
            if let Some((signer, signer_header)) = self.signer(signature) {
                let bytes = || block::signed_bytes(signer_header, header, &metadata.value);
                let message = Message::new(Sha256::digest(bytes()).into(), bytes);
                signatures.add(&self.msps, &signer, &message, &signature.signature);
            }
        }
        let signers = signatures.verify(&Checker::default()).distinct(0..signatures.len());
        match &self.block_validation {
            Some(rule) if rule.is_met_by(&signers, &self.msps) => Ok(()),
            _ => Err(BlockError::Signatures {
                good: signers.len(),
                total: metadata.signatures.len(),
            }),
        }
    }

    /// Returns the identity that claims to have made `signature`, and the signed header that names
    /// it.
    fn signer<'s>(&self, signature: &'s MetadataSignature) -> Option<(Identity, &'s Bytes)> {
        let MetadataSignature { signature_header, identifier_header, .. } = signature;
        if !signature_header.is_empty() {
            let SignatureHeader { creator, .. } = decode(signature_header.clone()).ok()?;
            Some((decode(creator).ok()?, signature_header))
        } else if is_bft(&self.consensus_type) && !identifier_header.is_empty() {
            let IdentifierHeader { identifier, .. } = decode(identifier_header.clone()).ok()?;
            let consenter = self.consenters.iter().find(|consenter| consenter.id == identifier)?;
            let creator = Some(Creator::Certificate(consenter.identity.clone()));
            Some((Identity { msp_id: consenter.msp_id.clone(), creator }, identifier_header))
        } else {
            None
        }
    }
}

/// Returns the number of the last config block, according to the metadata of `block`.
pub fn last_config_index(block: &Block) -> Result<BlockNumber, BlockError> {
    let Metadata { value, .. } = slot(block, SIGNATURES_SLOT)?;
    let last_config: LastConfig = match value.is_empty() {
        true => decode(slot(block, LAST_CONFIG_SLOT)?.value)?,
        false => decode::<OrdererBlockMetadata>(value)?.last_config.unwrap_or_default(),
    };
    Ok(BlockNumber(last_config.index))
}

fn slot(block: &Block, index: usize) -> Result<Metadata, BlockError> {
    Ok(decode(block::slots(block).get(index).ok_or(BlockError::Incomplete)?.clone())?)
}
