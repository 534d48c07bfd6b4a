//! Tests of chains whose config changes, and of what the thief of a replaced key can forge.

use selvage_event::Event;
use selvage_identity::Change;
use selvage_policy::{ChannelConfig, KeyRole};
use selvage_proof::{Audit, ConfigBlocks, ConfigPath, Head, PathError, Summary};
use serde_json::{Value, json};

use super::*;

/// A chain under construction, and the identity that signs its next block.
#[derive(Clone)]
pub(super) struct Living {
    pub(super) identity: ChainIdentity,
    pub(super) blocks: Vec<Block>,
    last_config: usize,
}

impl Living {
    /// Starts a chain of blocks 0 to 2.
    pub(super) fn new() -> Self {
        Self { identity: OURS.clone(), blocks: chain(&OURS, 2), last_config: 0 }
    }

    pub(super) fn seal(&mut self, entries: Vec<Bytes>) {
        seal(&self.identity, &mut self.blocks, entries, |_| ());
        let block = self.blocks.last_mut().unwrap();
        if self.last_config > 0 {
            let stamp = stamp::encoded(block).unwrap();
            self.identity.orderer().sign_block(block, self.last_config as u64, stamp);
        }
    }

    /// Adds `count` blocks, each with one event whose id is `id` and the block's number.
    pub(super) fn grow(mut self, id: &str, count: usize) -> Self {
        for _ in 0..count {
            self.seal(vec![entry_in("events", &format!("{id}-{}", self.blocks.len()))]);
        }
        self
    }

    fn seal_config(&mut self, entry: Bytes) {
        self.last_config = self.blocks.len();
        self.seal(vec![entry]);
    }

    fn config(&self) -> ChannelConfig {
        ChannelConfig::from_block(&self.blocks[self.last_config]).unwrap()
    }

    /// Adds the config block that replaces a key.
    pub(super) fn rotate(self, role: KeyRole) -> Self {
        self.change(Change::Rotate(role))
    }

    /// Adds the config block that makes `change`.
    pub(super) fn change(mut self, change: Change) -> Self {
        let config = self.config();
        let staged = self.identity.stage(&config, &change).unwrap();
        self.seal_config(staged.plan(&config, &change).unwrap().unwrap());
        self.identity = staged.settle(&self.config()).unwrap();
        self
    }

    pub(super) fn path(&self) -> ConfigPath {
        let mut audit = Audit::start(&self.blocks[0], None).unwrap();
        self.blocks[1..].iter().for_each(|block| audit.check(block).unwrap());
        audit.path().clone()
    }

    /// Returns the head at block `number`, with the config blocks of `path` even if they are later.
    fn head_under(&self, number: usize, path: &ConfigPath) -> Head {
        let mut head = json!(anchors::head(&self.blocks, number));
        head["configs"] = json!(path.blocks());
        serde_json::from_value(head).unwrap()
    }

    /// Returns the events with which a parent records the newest block.
    fn anchor(&self) -> Vec<Event> {
        let head = anchors::head(&self.blocks, self.blocks.len() - 1).with_configs(&self.path());
        head.verify().unwrap().events(Duration::ZERO)
    }
}

fn verdict(blocks: &[Block], parent: &[Event]) -> String {
    anchors::audit(blocks, parent).map_or_else(|finding| finding.to_string(), |_| "sound".into())
}

fn causes(error: &dyn std::error::Error) -> String {
    format!("{error}: {}", error.source().map(causes).unwrap_or_default())
}

#[test]
fn audit_follows_every_kind_of_rotation_from_block_0() {
    let roles = [KeyRole::Endorser, KeyRole::Admin, KeyRole::Orderer, KeyRole::Admin];
    let chain = roles.into_iter().fold(Living::new(), |it, role| it.rotate(role).grow("a", 1));
    let summary = anchors::audit(&chain.blocks, &[]).unwrap();
    assert_eq!((summary.config_changes, summary.last_config), (4, BlockNumber(9)));

    let path = chain.path();
    let signers = (1..=10).map(|number| path.signer_of(BlockNumber(number)).number().0);
    assert_eq!(Vec::from_iter(signers), [0, 0, 0, 3, 3, 5, 5, 7, 7, 9]);
    // A new CA gives the orderer a new certificate, but does not retire its key.
    let retired = [1, 4, 7, 8, 10].map(|it| path.retired_at(BlockNumber(it)).map(|at| at.0));
    assert_eq!(retired, [Some(7), Some(7), Some(7), None, None]);
    for number in 1..=10 {
        chain.head_under(number, &path).verify().unwrap();
    }
}

#[test]
fn audit_refuses_the_old_key_from_the_change_on() {
    let rotated = Living::new().rotate(KeyRole::Orderer);
    for last_config in [0, 3] {
        let thief = Living { identity: OURS.clone(), last_config, ..rotated.clone() }.grow("x", 1);
        assert_eq!(
            verdict(&thief.blocks, &[]),
            "block 4 was rewritten: it is signed with a key that the chain replaced in block 3"
        );
    }
}

#[test]
fn orderer_key_alone_cannot_make_up_repeat_or_skip_a_config() {
    let entry = |chain: &Living| block::entries(chain.blocks.last().unwrap())[0].clone();
    let first = Living::new().rotate(KeyRole::Endorser);
    let second = first.clone().rotate(KeyRole::Endorser);
    let foreign = identity();
    let foreign = Living { blocks: chain(&foreign, 2), identity: foreign, last_config: 0 };
    for (mut thief, entry, words) in [
        (Living::new(), entry(&foreign.rotate(KeyRole::Orderer)), "not signed by the admin"),
        (Living::new(), entry(&second), "sequence number 2"),
        (first.clone(), entry(&first), "sequence number 1"),
    ] {
        let mut path = thief.path();
        thief.seal_config(entry);
        let refusal = causes(&path.push(thief.blocks.last().unwrap()).unwrap_err());
        assert!(refusal.contains(words), "{refusal}");
        assert!(verdict(&thief.blocks, &[]).contains("was rewritten: it is signed, but config"));
    }

    let mut hidden = Living::new();
    hidden.seal(vec![entry_in("events", "a"), entry(&first)]);
    assert!(verdict(&hidden.blocks, &[]).starts_with("block 3 was rewritten"));
}

#[test]
fn known_later_config_refuses_the_thiefs_blocks_from_the_one_before_the_change() {
    let honest = Living::new().grow("a", 2).rotate(KeyRole::Orderer).grow("a", 1);
    let (thief, known) = (Living::new().grow("x", 5), honest.path());
    for (number, words) in [
        (4, "contradicts"),
        (5, "not signed by the chain"),
        (6, "replaced in block 5"),
        (7, "replaced in block 5"),
    ] {
        anchors::head(&thief.blocks, number).verify().unwrap();
        let refusal = causes(&thief.head_under(number, &known).verify().unwrap_err());
        assert!(refusal.contains(words), "block {number}: {refusal}");
    }
    // An earlier block takes an audit to refuse.
    thief.head_under(3, &known).verify().unwrap();
    for (blocks, start) in [
        (&thief.blocks[..], "a block from 1 to 5 was rewritten"),
        (&thief.blocks[..4], "block 4 was dropped"),
    ] {
        let mut audit = Audit::start(&blocks[0], None).unwrap();
        audit.expect_configs(known.clone());
        let checked = blocks[1..].iter().try_for_each(|block| audit.check(block));
        let finding = checked.and_then(|()| audit.finish()).unwrap_err().to_string();
        assert!(finding.starts_with(start), "{finding}");
    }

    let mut audit = Audit::resume(known.clone(), &honest.blocks[5]).unwrap();
    audit.expect_configs(known.clone());
    assert_eq!(audit.finish().unwrap().last_config, BlockNumber(5));

    // The thief can move the admin's entry to a later block, to prolong the old key's time.
    let mut moved = thief.clone();
    moved.seal_config(block::entries(&honest.blocks[5])[0].clone());
    assert!(matches!(known.merge(&moved.path()), Err(PathError::Fork(BlockNumber(5)))));
    assert_eq!(thief.path().merge(&known).unwrap().latest().number(), BlockNumber(5));
}

#[test]
fn changing_any_field_of_a_config_block_is_noticed() {
    let path = Living::new().rotate(KeyRole::Orderer).path();
    let original = json!(path.blocks());
    let verifies = |text: &Value| {
        let blocks = serde_json::from_value::<ConfigBlocks>(text.clone());
        blocks.is_ok_and(|blocks| ConfigPath::verify(&GENESIS, &blocks).is_ok())
    };
    assert!(verifies(&original));
    let fields = original[0]["block"].as_object().unwrap().keys();
    for pointer in fields.map(|name| format!("/0/block/{name}")).chain(["/0/entry".into()]) {
        let mut altered = original.clone();
        let field = altered.pointer_mut(&pointer).unwrap();
        *field = match field.as_str() {
            Some(text) if text.starts_with('a') => format!("b{}", &text[1..]).into(),
            Some(text) => format!("a{}", &text[1..]).into(),
            None => (field.as_u64().unwrap() + 1).into(),
        };
        assert!(!verifies(&altered), "{pointer}");
    }
}

#[test]
fn anchors_outlast_a_history_that_is_rewritten_without_its_rotation() {
    let honest = Living::new().rotate(KeyRole::Orderer).grow("a", 2);
    let parent = honest.anchor();
    assert_eq!(anchors::audit(&honest.blocks, &parent).unwrap().anchored, Some(BlockNumber(5)));
    let finding = verdict(&Living::new().grow("x", 3).blocks, &parent);
    assert!(finding.starts_with("a block from 1 to 5 was rewritten"), "{finding}");
}

#[test]
fn anchor_by_an_old_key_counts_only_until_the_parent_has_retired_that_key() {
    let honest = Living::new().rotate(KeyRole::Orderer).grow("a", 2);
    let (rotation, forged) = (honest.anchor(), Living::new().grow("x", 7).anchor());
    assert_eq!(verdict(&honest.blocks, &[rotation.clone(), forged.clone()].concat()), "sound");
    // Otherwise a chain could disown its anchors by rewriting itself with an earlier rotation.
    let finding = verdict(&honest.blocks, &[forged, rotation].concat());
    assert!(finding.starts_with("block 6 was dropped"), "{finding}");
}

#[test]
fn resumed_audit_holds_the_next_block_to_the_last_one_that_passed() {
    let chain = Living::new().rotate(KeyRole::Orderer).grow("a", 1);
    let whole = anchors::audit(&chain.blocks, &[]).unwrap();
    let resume = |last: &Block| Audit::resume(chain.path(), last);
    assert_eq!(
        resume(&chain.blocks[4]).unwrap().finish().unwrap(),
        Summary { entries: 1, ..whole }
    );
    resume(&chain.blocks[4]).unwrap().check(&chain.clone().grow("a", 1).blocks[5]).unwrap();
    assert!(resume(&Living::new().grow("x", 2).blocks[4]).is_err());
    let mut from_0 = Audit::resume(ConfigPath::new(&GENESIS), &chain.blocks[0]).unwrap();
    from_0.check(&chain.blocks[1]).unwrap();
}

#[test]
fn config_block_needs_a_later_number_and_a_true_stamp() {
    let first = Living::new().rotate(KeyRole::Endorser);
    let entries = block::entries(&first.clone().rotate(KeyRole::Endorser).blocks[4]).to_vec();
    for (number, count, words) in [(3, 1, "does not come after"), (4, 2, "does not match")] {
        let mut blocks = first.blocks[..number].to_vec();
        seal(&first.identity, &mut blocks, entries.clone(), |stamp| stamp.entries = count);
        let mut block = blocks.pop().unwrap();
        let stamp = stamp::encoded(&block).unwrap();
        first.identity.orderer().sign_block(&mut block, number as u64, stamp);
        let refusal = first.path().push(&block).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn head_names_the_event_that_retires_its_key() {
    let retirement = Living::new().rotate(KeyRole::Orderer).anchor().pop().unwrap();
    let head = anchors::head(&Living::new().blocks, 2);
    assert_eq!((head.name(), json!(head).get("configs")), ("orders", None));
    assert_eq!(head.verify().unwrap().retirement_id(), Some(retirement.id));
}
