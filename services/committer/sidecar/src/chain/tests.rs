//! Block verification under tampering and config changes.

use selvage_identity::{ChainIdentity, Change, Channel};
use selvage_policy::KeyRole;
use selvage_proto::common::HeaderType;

use super::*;
use crate::ledger::outline::{Outline, Stored};
use crate::{
    Position,
    testing::{ChainBuilder, entry, good},
};

fn new_orderers(channel: &mut Channel) {
    let other = Channel::new("test", 1, &["127.0.0.1:2"]);
    (channel.orderer_organization, channel.orderers) = (other.orderer_organization, other.orderers);
}

#[test]
fn each_kind_of_tampering_is_refused_and_changes_nothing() {
    let builder = ChainBuilder::new();
    let (mut chain, _) = builder.verified();
    let honest = builder.draft(vec![good("a")], 0);
    let mut refusal = |change: &dyn Fn(&mut Block)| {
        let mut block = honest.clone();
        change(&mut block);
        chain.extend(block).unwrap_err()
    };
    fn header(block: &mut Block) -> &mut BlockHeader {
        block.header.as_mut().unwrap()
    }

    assert!(matches!(refusal(&|it| it.metadata = None), Invalid::Incomplete));
    assert!(matches!(refusal(&|it| it.data = None), Invalid::Incomplete));
    assert!(matches!(refusal(&|it| header(it).number = 2), Invalid::Number(BlockNumber(2))));
    assert!(matches!(refusal(&|it| header(it).previous_hash.clear()), Invalid::PreviousHash));
    assert!(matches!(refusal(&|it| it.data.as_mut().unwrap().data.clear()), Invalid::DataHash));
    let rehashed = |it: &mut Block| {
        it.data.as_mut().unwrap().data.clear();
        header(it).data_hash = block::data_hash(&[]).to_vec().into();
    };
    assert!(matches!(refusal(&rehashed), Invalid::Signatures(BlockError::Signatures { .. })));
    let misnamed = |it: &mut Block| *it = builder.draft(vec![good("a")], 1);
    assert!(matches!(refusal(&misnamed), Invalid::Signatures(BlockError::LastConfig { .. })));
    let forked = |it: &mut Block| {
        *it = block::new(BlockNumber(1), &[7; 32], vec![good("a")]);
        builder.channel.sign_block(it, 0);
    };
    assert!(matches!(refusal(&forked), Invalid::Fork));

    chain.extend(honest).unwrap();
}

#[test]
fn chain_must_begin_with_a_config() {
    let refusal = ChainVerifier::default()
        .extend(block::new(BlockNumber::GENESIS, &[], vec![good("a")]))
        .unwrap_err();
    assert!(matches!(refusal, Invalid::Genesis(_)));
}

#[test]
fn config_is_signed_by_the_old_orderers_and_later_blocks_by_the_new() {
    let mut builder = ChainBuilder::new();
    let old = builder.channel.clone();
    builder.reconfigure(new_orderers);
    let (mut chain, _) = builder.verified();

    let current = builder.draft(vec![good("a")], 1);
    builder.channel = old;
    let stale = builder.draft(vec![good("a")], 1);
    assert!(!chain.is_next_header(&stale) && chain.extend(stale).is_err());
    assert!(chain.is_next_header(&Block { data: None, ..current.clone() }));
    chain.extend(current).unwrap();
}

#[test]
fn position_is_the_same_wherever_a_ledger_is_opened() {
    let mut builder = ChainBuilder::new();
    builder.add(vec![good("a")]);
    builder.reconfigure(|channel| channel.snapshots = true);
    // Block 3 is an invalid config that names itself as the last config, and block 4 is a config of
    // another channel. Neither becomes active.
    builder.blocks.push(builder.draft(vec![entry(HeaderType::Config, "unusable", "")], 3));
    builder.blocks.push(builder.draft(vec![Channel::new("other", 1, &["a:1"]).config_entry()], 4));
    builder.add(vec![good("b")]);
    // The config in block 6 becomes active, but does not commit.
    builder.reconfigure(|channel| channel.snapshots = false);
    builder.add(vec![good("c")]);
    builder.reconfigure(new_orderers);
    for (block, status) in builder.blocks.iter_mut().zip([1, 1, 1, 115, 1, 1, 102, 1, 1]) {
        block::set_statuses(block, vec![status].into());
    }

    let (_, verified) = builder.verified();
    let whole = |index: usize| Stored::Whole(builder.blocks[index].clone());
    let pruned = |index: usize| Outline::of(verified[index].clone()).into();
    let ledgers: [&dyn Fn(usize) -> Stored; 2] = [&whole, &pruned];
    for ((next, last), read) in (1..).zip(&verified).flat_map(|it| ledgers.map(|read| (it, read))) {
        let position = Position::before(BlockNumber(next), |n| Ok(read(n.0 as usize))).unwrap();
        let (hash, active_config) =
            (position.chain.tip.hash.unwrap(), position.chain.active_config.unwrap());
        assert_eq!(
            (hash, active_config.number),
            (last.hash, last.active_config.number),
            "before {next}"
        );
        assert_eq!(active_config.genesis_hash, verified[0].hash);
        assert_eq!(position.snapshots_reserved, (3..9).contains(&next), "before {next}");
    }
}

#[test]
fn subchains_config_needs_its_admin_and_retires_the_old_orderer_key() {
    let old = ChainIdentity::generate("test", "127.0.0.1:1", &[]).unwrap();
    let (config, change) =
        (ChannelConfig::from_block(old.genesis()).unwrap(), Change::Rotate(KeyRole::Orderer));
    let staged = old.stage(&config, &change).unwrap();
    let rotation = staged.plan(&config, &change).unwrap().unwrap();
    let new = staged.settle(&config.verify_change(&rotation).unwrap()).unwrap();

    let mut chain = ChainVerifier::default();
    chain.extend(old.genesis().clone()).unwrap();
    let mut extend = |signer: &ChainIdentity, entries| {
        let mut block = block::new(chain.next(), &chain.tip.hash.unwrap(), entries);
        signer.orderer().sign_block(&mut block, 1, Bytes::new());
        chain.extend(block)
    };
    let made_up = Channel::new("test", 1, &["127.0.0.1:2"]).config_entry();
    for entries in [vec![made_up], vec![rotation.clone(), good("a")]] {
        assert!(matches!(extend(&old, entries), Err(Invalid::Change(_))));
    }
    extend(&old, vec![rotation]).unwrap();
    assert!(matches!(extend(&old, vec![good("a")]), Err(Invalid::Signatures(_))));
    extend(&new, vec![good("a")]).unwrap();
}
