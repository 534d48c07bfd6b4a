//! The verifier on ledgers that Fabric-X wrote. The recorded statuses are the expected results.

use std::{collections::BTreeSet, fs, iter};

use prost::{Message, encoding::decode_varint};
use selvage_ledger::{
    BlockNumber, Height,
    block::{self, STATUSES_SLOT},
    envelope, namespace,
};
use selvage_policy::{ChannelConfig, NamespacePolicy};
use selvage_proto::{
    applicationpb::Tx,
    common::{Block, BlockData, BlockHeader, BlockMetadata, HeaderType, Metadata},
    decode,
};
use selvage_testkit::fixture;

use super::*;

const LEDGERS: [&str; 7] =
    ["basic", "schemes", "msp", "malformed", "lifecycle", "contended", "arma"];

fn blocks(ledger: &str) -> Vec<Block> {
    let number = |from: &mut Bytes| decode_varint(from).unwrap();
    let string = |from: &mut Bytes| {
        let length = number(from) as usize;
        from.split_to(length)
    };
    let list = |from: &mut Bytes| (0..number(from)).map(|_| string(from)).collect();

    let path = format!("ledgers/{ledger}/ledger/chains/fabric-x-committer/blockfile_000000");
    let file = &mut Bytes::from(fs::read(fixture(&path)).unwrap());
    let records = iter::from_fn(|| (!file.is_empty()).then(|| string(file)));
    let block = |mut record: Bytes| {
        let from = &mut record;
        let header = BlockHeader {
            number: number(from),
            data_hash: string(from),
            previous_hash: string(from),
        };
        let (data, metadata) =
            (BlockData { data: list(from) }, BlockMetadata { metadata: list(from) });
        Block { header: Some(header), data: Some(data), metadata: Some(metadata) }
    };
    records.map(block).collect()
}

/// Returns each entry that has an id, with its recorded status. A config is converted to the
/// transaction that stores it.
fn entries(ledger: &str) -> Vec<(Status, TxWithRef)> {
    let mut found = Vec::new();
    for (number, block) in (0..).zip(blocks(ledger)) {
        let statuses = &block::slots(&block)[STATUSES_SLOT];
        for (index, (entry, status)) in (0..).zip(block::entries(&block).iter().zip(statuses)) {
            let Ok(scanned) = envelope::scan(entry) else { continue };
            let content = match scanned.kind == HeaderType::Config as i32 {
                true => Some(envelope::config_tx(entry.clone())),
                false => decode::<Tx>(entry.slice_ref(scanned.data)).ok(),
            };
            let r#ref = Some(Height::new(BlockNumber(number), index).tx_ref(scanned.tx_id));
            found.push((Status((*status).into()), TxWithRef { r#ref, content }));
        }
    }
    found
}

/// Returns a verifier update for each policy and config that `tx` writes.
fn updates(tx: &TxWithRef) -> Vec<Option<VerifierUpdates>> {
    let mut updates = Vec::new();
    for ns in tx.content.iter().flat_map(|tx| &tx.namespaces) {
        if ns.ns_id == namespace::CONFIG {
            updates.extend(ns.blind_writes.iter().map(|write| config(write.value.clone())));
        } else if ns.ns_id == namespace::META {
            let id = |key| String::from_utf8_lossy(key);
            updates.extend(ns.read_writes.iter().map(|w| policy(&id(&w.key), w.value.clone())));
        }
    }
    updates
}

/// The ledger `contended` uses its key often enough for a table to be precomputed, so this covers
/// that path too.
#[tokio::test]
async fn endorsements_get_fabric_xs_verdicts() {
    let verifier = Running::start(Verifier::default()).await;
    for ledger in LEDGERS {
        let mut stream = verifier.open().await;
        let mut verdicts = BTreeSet::new();
        for (recorded, tx) in entries(ledger) {
            let expected = match recorded {
                Status::COMMITTED | Status::MVCC_CONFLICT => Status::COMMITTED,
                Status::SIGNATURE_INVALID => Status::SIGNATURE_INVALID,
                _ => continue,
            };
            assert_eq!(
                stream.judge(vec![tx.clone()]).await,
                [expected],
                "{ledger}: {:?}",
                tx.r#ref
            );
            verdicts.insert(expected);
            if recorded == Status::COMMITTED {
                updates(&tx).into_iter().for_each(|update| stream.send(update, vec![]));
            }
        }
        assert_eq!(verdicts.len(), 2, "{ledger} has good and bad endorsements");
    }
}

#[test]
fn configs_and_policies_that_fabric_x_refused_are_unusable() {
    let usable = |update: Option<VerifierUpdates>| {
        let VerifierUpdates { config, namespace_policies } = update.unwrap();
        let mut policies = namespace_policies.into_iter().flat_map(|list| list.policies);
        config.is_none_or(|config| ChannelConfig::load(config.envelope).is_ok())
            && policies.all(|item| NamespacePolicy::parse(item.policy).is_ok())
    };
    let mut refused = entries("malformed");
    refused.retain(|(status, _)| {
        matches!(*status, Status::NAMESPACE_POLICY_INVALID | Status::CONFIG_TX_INVALID)
    });
    assert_eq!(refused.len(), 21);
    for (_, tx) in refused {
        assert!(!updates(&tx).into_iter().all(usable), "{:?}", tx.r#ref);
    }
}

#[test]
fn blocks_verify_under_the_config_before_them_and_not_with_two_signatures() {
    for ledger in LEDGERS {
        let blocks = blocks(ledger);
        let mut in_force = (ChannelConfig::from_block(&blocks[0]).unwrap(), 0);
        for (number, mut block) in (0..).zip(blocks).skip(1) {
            let (config, config_block) = &in_force;
            config.verify_block(&block, BlockNumber(*config_block)).unwrap();

            let slot = &mut block.metadata.as_mut().unwrap().metadata[block::SIGNATURES_SLOT];
            let mut metadata = Metadata::decode(slot.clone()).unwrap();
            metadata.signatures.truncate(2);
            *slot = metadata.encode_to_vec().into();
            config.verify_block(&block, BlockNumber(*config_block)).unwrap_err();

            if let Ok(config) = ChannelConfig::from_block(&block) {
                in_force = (config, number);
            }
        }
    }
}
