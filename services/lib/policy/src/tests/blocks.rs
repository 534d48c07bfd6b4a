//! Tests of verifying the orderers' signatures on blocks.

use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::{
    Block, IdentifierHeader, LastConfig, Metadata, MetadataSignature, OrdererBlockMetadata,
};

use super::*;

fn four_parties() -> Channel {
    Channel::new("test", 1, &["a:1", "a:2", "a:3", "a:4"])
}

/// Returns a block signed by `parties`, each of which identifies itself by its consenter id.
fn signed_by_ids(channel: &Channel, parties: &[usize]) -> Block {
    let mut block = block::new(BlockNumber(1), b"previous", vec!["entry".into()]);
    let last_config = Some(LastConfig { index: 0 });
    let value =
        encode(OrdererBlockMetadata { last_config, consenter_metadata: "consensus".into() });
    let sign = |(party, nonce): (&usize, u8)| {
        let orderer = &channel.orderers[*party];
        let identifier_header =
            encode(IdentifierHeader { identifier: orderer.id, nonce: vec![nonce].into() });
        let signed =
            block::signed_bytes(&identifier_header, block.header.as_ref().unwrap(), &value);
        let signature = orderer.signer.key().sign(&signed);
        MetadataSignature { identifier_header, signature, ..Default::default() }
    };
    let signatures = parties.iter().zip(0..).map(sign).collect();
    block.metadata.as_mut().unwrap().metadata[block::SIGNATURES_SLOT] =
        encode(Metadata { value, signatures });
    block
}

#[test]
fn block_needs_a_quorum_of_distinct_orderers_on_its_own_header() {
    let channel = four_parties();
    let config = ChannelConfig::from_block(&channel.genesis()).unwrap();
    let mut block = signed_by_ids(&channel, &[3, 0, 1]);
    config.verify_block(&block, BlockNumber(0)).unwrap();

    let error =
        config.verify_block(&signed_by_ids(&channel, &[0, 1, 1]), BlockNumber(0)).unwrap_err();
    assert!(matches!(error, BlockError::Signatures { good: 2, total: 3 }));
    block.header.as_mut().unwrap().number = 2;
    assert!(matches!(
        config.verify_block(&block, BlockNumber(0)),
        Err(BlockError::Signatures { good: 0, .. })
    ));
    assert!(matches!(
        config.verify_block(&Block::default(), BlockNumber(0)),
        Err(BlockError::Incomplete)
    ));
}

#[test]
fn consenter_ids_count_by_consensus_type_whatever_the_capabilities() {
    let mut channel = four_parties();
    let block = signed_by_ids(&channel, &[0, 1, 2]);
    for (consensus_type, accepted) in [("arma", true), ("BFT", true), ("etcdraft", false)] {
        channel.consensus_type = consensus_type.into();
        let entry = edited(&channel, |root| _ = root.values.remove("Capabilities"));
        let config = ChannelConfig::load(entry).unwrap();
        assert_eq!(
            config.verify_block(&block, BlockNumber(0)).is_ok(),
            accepted,
            "{consensus_type}"
        );
    }
}

#[test]
fn only_a_config_block_may_name_itself_as_the_last_config() {
    let channel = four_parties();
    let config = ChannelConfig::from_block(&channel.genesis()).unwrap();
    let accepted = |entry: Bytes, last_config| {
        let mut block = block::new(BlockNumber(9), b"previous", vec![entry]);
        channel.sign_block(&mut block, last_config);
        config.verify_block(&block, BlockNumber(4)).is_ok()
    };
    assert!(accepted("entry".into(), 4) && !accepted("entry".into(), 9));
    assert!(accepted(channel.config_entry(), 4) && accepted(channel.config_entry(), 9));
    assert!(!accepted(channel.config_entry(), 3));
}

#[test]
fn config_governs_blocks_only_if_alone_and_with_block_validation() {
    let channel = channel(1);
    let govern =
        |entries| ChannelConfig::from_block(&block::new(BlockNumber(1), b"previous", entries));
    let crowded = govern(vec![channel.config_entry(), "entry".into()]);
    assert!(matches!(crowded, Err(ConfigError::NotConfigBlock)));

    let entry = edited(&channel, |root| group(root, "Orderer").policies.clear());
    ChannelConfig::load(entry.clone()).unwrap();
    assert!(causes(&govern(vec![entry]).unwrap_err()).contains("BlockValidation is missing"));
}
