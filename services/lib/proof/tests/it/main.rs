//! Tests of proofs. The chains are built block by block, so that a test can forge them.

#![cfg(test)]

mod anchors;
mod audit;
mod bundles;
mod checkpoints;
mod configs;
mod outcomes;
mod receipts;
mod restores;
mod senders;
mod zk;

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use prost::Message;
use selvage_event::{Admission, Form, Request};
use selvage_identity::ChainIdentity;
use selvage_ledger::{BlockNumber, block, merkle, stamp};
use selvage_proof::Genesis;
use selvage_proto::{applicationpb::Endorsements, common::Block, selvage::v1::BlockStamp};

static OURS: LazyLock<ChainIdentity> = LazyLock::new(identity);
static GENESIS: LazyLock<Genesis> = LazyLock::new(|| Genesis::new(OURS.genesis()).unwrap());

const DETAILS: &str = r#"{"weight":412.50,"serial":1000000000000000000000000000001,"site":"Málaga",
    "seals":[true,null,{"n":0}]}"#;

/// Generates the keys and block 0 of a new chain. Every such chain has the same name.
fn identity() -> ChainIdentity {
    ChainIdentity::generate("orders", "localhost:7050", &[]).unwrap()
}

fn entry_in(namespace: &str, id: &str) -> Bytes {
    let text = format!(r#"{{"entity_id":"P-1","event_type":"packed","details":{DETAILS}}}"#);
    let request = Request::parse(&text, Form::Plain, "orders").unwrap();
    let time = Duration::from_millis(1_800_000_000_500);
    let event = request.admit(Admission { id, time, submitter: Default::default() });
    event.wrap("orders", namespace, |_| Endorsements::default())
}

/// Appends a block as the ordering service would, but applies `change` to its stamp before signing.
fn seal(
    signer: &ChainIdentity,
    chain: &mut Vec<Block>,
    entries: Vec<Bytes>,
    change: impl FnOnce(&mut BlockStamp),
) {
    let (number, previous) = (chain.len() as u64, chain.last().unwrap());
    let mut stamp = BlockStamp {
        time_micros: 1_800_000_000_000_000 + 1000 * number,
        merkle_root: Bytes::from_owner(merkle::root(&entries)),
        previous_stamp_hash: stamp::hash(previous).map(Bytes::from_owner).unwrap_or_default(),
        entries: entries.len() as u32,
    };
    change(&mut stamp);
    let mut block =
        block::new(BlockNumber(number), &block::hash(previous.header.as_ref().unwrap()), entries);
    signer.orderer().sign_block(&mut block, 0, stamp.encode_to_vec().into());
    chain.push(block);
}

/// Returns the entries of block `number`, which are that many events.
fn entries(number: usize) -> Vec<Bytes> {
    (0..number).map(|index| entry_in("events", &format!("{number}-{index}"))).collect()
}

/// Builds blocks 0 to `last`.
fn chain(signer: &ChainIdentity, last: usize) -> Vec<Block> {
    let mut chain = vec![signer.genesis().clone()];
    (1..=last).for_each(|number| seal(signer, &mut chain, entries(number), |_| ()));
    chain
}
