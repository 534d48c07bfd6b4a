//! Tests of auditing a chain against the anchors in its parent.

use selvage_event::Event;
use selvage_ledger::BlockNumber;
use selvage_proof::{AnchorFinder, Audit, Finding, Head, Summary};
use serde_json::{Value, json};

use super::*;

pub(super) fn head(chain: &[Block], number: usize) -> Head {
    Head::new("orders", &chain[0], &chain[number]).unwrap()
}

fn event(chain: &[Block], number: usize) -> Event {
    head(chain, number).verify().unwrap().event(Duration::ZERO)
}

pub(super) fn audit(chain: &[Block], parent: &[Event]) -> Result<Summary, Finding> {
    let mut audit = Audit::start(&chain[0], None)?;
    let mut finder = AnchorFinder::new(audit.genesis());
    audit.expect(parent.iter().filter_map(|event| finder.find(event)).collect());
    chain[1..].iter().try_for_each(|block| audit.check(block))?;
    audit.finish()
}

/// Returns blocks 0 to 9, forged from block 5 on with the chain's own key. Block 5 has the entries
/// `fifth`, and its time is `micros` later.
fn rewritten(fifth: Vec<Bytes>, micros: u64) -> Vec<Block> {
    let mut forged = chain(&OURS, 4);
    seal(&OURS, &mut forged, fifth, |stamp| stamp.time_micros += micros);
    (6..=9).for_each(|number| seal(&OURS, &mut forged, entries(number), |_| ()));
    forged
}

#[test]
fn a_history_that_is_signed_again_is_caught_even_if_only_a_time_has_changed() {
    let true_chain = chain(&OURS, 9);
    let parent = [event(&true_chain, 3), event(&true_chain, 8)];
    let Summary { anchors, anchored, .. } = audit(&true_chain, &parent).unwrap();
    assert_eq!((anchors, anchored), (2, Some(BlockNumber(8))));

    for forged in [rewritten(entries(4), 0), rewritten(entries(5), 1)] {
        audit(&forged, &[]).unwrap();
        // The parent recorded the forger's own anchors later, so they must not narrow the finding.
        let parent = [&parent[..], &[event(&forged, 6), event(&forged, 8)]].concat();
        assert_ne!(parent[1].id, parent[3].id);
        let finding = audit(&forged, &parent).unwrap_err().to_string();
        assert!(finding.starts_with("a block from 4 to 8 was rewritten"), "{finding}");
    }
}

#[test]
fn a_matching_anchor_of_the_same_block_does_not_narrow_a_finding() {
    let forged = rewritten(entries(4), 0);
    let parent = [event(&forged, 8), event(&chain(&OURS, 8), 8)];
    let finding = audit(&forged, &parent).unwrap_err().to_string();
    assert!(finding.starts_with("a block from 1 to 8 was rewritten"), "{finding}");
}

#[test]
fn a_chain_that_ends_before_an_anchor_has_dropped_blocks() {
    let chain = chain(&OURS, 6);
    let finding = audit(&chain[..4], &[event(&chain, 6)]).unwrap_err().to_string();
    assert!(finding.starts_with("block 4 was dropped"), "{finding}");
}

#[test]
fn nobody_without_the_chains_key_can_make_an_anchor_against_it() {
    let (ours, theirs) = (chain(&OURS, 2), chain(&identity(), 2));
    assert!(Head::new("orders", &ours[0], &theirs[2]).unwrap().verify().is_err());
    let mut altered = json!(head(&ours, 2));
    altered["block"]["time_micros"] = 1.into();
    assert!(serde_json::from_value::<Head>(altered).unwrap().verify().is_err());

    let mut stored: Value = serde_json::from_slice(&event(&theirs, 2).json).unwrap();
    stored["details"]["genesis_hash"] = json!(GENESIS.hash());
    let made_up = Event { json: stored.to_string().into(), ..event(&theirs, 2) };
    assert_eq!(audit(&ours, &[event(&theirs, 2), made_up]).unwrap().anchors, 0);
}
