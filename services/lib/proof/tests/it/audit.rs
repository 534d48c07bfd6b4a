//! Tests of auditing a chain's blocks.

use selvage_ledger::BlockNumber;
use selvage_proof::{Audit, Finding, Summary};
use selvage_proto::common::Metadata;

use super::*;

fn audit(chain: &[Block]) -> Result<Summary, Finding> {
    let mut audit = Audit::start(&chain[0], Some(&GENESIS))?;
    chain[1..].iter().try_for_each(|block| audit.check(block))?;
    audit.finish()
}

#[track_caller]
fn finds(outcome: Result<Summary, Finding>, start: &str) {
    let finding = outcome.unwrap_err().to_string();
    assert!(finding.starts_with(start), "{finding:?} should start with {start:?}");
}

/// Returns a copy of `bytes` for each byte, with one bit of that byte flipped.
fn each_byte(bytes: &Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len()).map(|at| {
        let mut changed = bytes.to_vec();
        changed[at] ^= 1;
        changed.into()
    })
}

/// Returns a copy of `block` for each byte of its signed content, with that byte changed.
fn alterations(block: &Block) -> Vec<Block> {
    let mut all = Vec::new();
    let mut header = |change: &dyn Fn(&mut Block)| change(all.push_mut(block.clone()));
    let original = block.header.clone().unwrap();
    header(&|it| it.header.as_mut().unwrap().number ^= 1);
    for hash in each_byte(&original.previous_hash) {
        header(&|it| it.header.as_mut().unwrap().previous_hash = hash.clone());
    }
    for hash in each_byte(&original.data_hash) {
        header(&|it| it.header.as_mut().unwrap().data_hash = hash.clone());
    }
    for entry in each_byte(&block::entries(block)[0]) {
        all.push_mut(block.clone()).data.as_mut().unwrap().data[0] = entry;
    }
    let slot = Metadata::decode(block::slots(block)[0].clone()).unwrap();
    let parts: [fn(&mut Metadata) -> &mut Bytes; 3] = [
        |it| &mut it.value,
        |it| &mut it.signatures[0].signature_header,
        |it| &mut it.signatures[0].signature,
    ];
    for part in parts {
        for bytes in each_byte(part(&mut slot.clone())) {
            let mut slot = slot.clone();
            *part(&mut slot) = bytes;
            let metadata = all.push_mut(block.clone()).metadata.as_mut().unwrap();
            metadata.metadata[0] = slot.encode_to_vec().into();
        }
    }
    all
}

#[test]
fn a_sound_chain_passes() {
    let chain = chain(&OURS, 4);
    let Summary { blocks, entries, head_hash, .. } = audit(&chain).unwrap();
    assert_eq!((blocks, entries), (5, 11));
    assert_eq!(head_hash.0, block::hash(chain[4].header.as_ref().unwrap()));
}

#[test]
fn changing_any_signed_byte_names_the_block() {
    let chain = chain(&OURS, 2);
    let mut audit = Audit::start(&chain[0], None).unwrap();
    audit.check(&chain[1]).unwrap();
    let alterations = alterations(&chain[2]);
    assert!(alterations.len() > 1000);
    for altered in alterations {
        let finding = audit.check(&altered).unwrap_err().to_string();
        assert!(finding.starts_with("block 2 was altered"), "{finding}");
    }
    audit.check(&chain[2]).unwrap();
}

#[test]
fn a_dropped_block_is_named() {
    for number in 0..4 {
        let mut chain = chain(&OURS, 4);
        chain.remove(number);
        finds(audit(&chain), &format!("block {number} was dropped"));
    }
}

#[test]
fn a_block_that_is_signed_again_breaks_a_link() {
    for (entries, micros) in [(entries(1), 0), (entries(2), 1)] {
        let (mut forged, rest) = (chain(&OURS, 1), chain(&OURS, 4).split_off(3));
        seal(&OURS, &mut forged, entries, |stamp| stamp.time_micros += micros);
        finds(audit(&[forged, rest].concat()), "block 2 or 3 was rewritten");
    }
}

#[test]
fn a_signed_stamp_must_be_true() {
    let lies: [fn(&mut BlockStamp); 3] = [
        |stamp| stamp.merkle_root = Bytes::from_owner(merkle::root(&entries(1))),
        |stamp| stamp.entries += 1,
        |stamp| stamp.time_micros -= 1001,
    ];
    for lie in lies {
        let mut chain = chain(&OURS, 2);
        seal(&OURS, &mut chain, entries(3), lie);
        finds(audit(&chain), "block 3 was rewritten");
    }
}

#[test]
fn time_goes_back_only_in_a_block_that_records_it() {
    let set_back = |recorded_for| {
        let mut chain = chain(&OURS, 2);
        let id = selvage_ledger::stamp::correction_id(recorded_for);
        let record = selvage_event::Event::system(&id, "clock_corrected", "{}", Default::default());
        let record = record.unwrap().wrap("orders", "events", |_| Default::default());
        seal(&OURS, &mut chain, vec![record], |stamp| stamp.time_micros -= 1001);
        audit(&chain)
    };
    let summary = set_back(BlockNumber(3)).unwrap();
    assert_eq!(
        (summary.clock_corrections, summary.last_clock_correction),
        (1, Some(BlockNumber(3)))
    );
    finds(set_back(BlockNumber(2)), "block 3 was rewritten");
}

#[test]
fn two_blocks_may_have_the_same_time() {
    let mut chain = chain(&OURS, 2);
    seal(&OURS, &mut chain, entries(3), |stamp| stamp.time_micros -= 1000);
    assert_eq!(audit(&chain).unwrap().clock_corrections, 0);
}

#[test]
fn a_chain_with_other_keys_fails_at_block_0() {
    finds(audit(&chain(&identity(), 2)), "block 0 was rewritten");
}
