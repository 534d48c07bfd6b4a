//! Tests of which checkpoints a verifier accepts, and of what two of them prove against a chain.

use selvage_identity::{Change, CheckpointKey, file};
use selvage_policy::KeyRole;
use selvage_proof::{
    Breach, CheckpointError, Demands, Evidence, Hex, KeySource, LogKeys, Observation, Origin,
    Prefix, SignedCheckpoint,
};
use selvage_tlog::{Checkpoint, Note};

use super::{configs::Living, outcomes::key_file, *};

const RESTORE: Hex = Hex([7; 32]);

fn origin(restore: Option<Hex>) -> Origin {
    Origin { genesis: GENESIS.hash(), restore }
}

fn key(chain: &Living) -> CheckpointKey {
    CheckpointKey::all_from_pem(&key_file(chain, file::CHECKPOINT_KEY)).unwrap().pop().unwrap()
}

/// Returns the root of a log with one leaf for each byte of `leaves`.
fn root(leaves: &str) -> Hex {
    Hex(merkle::root(&Vec::from_iter(leaves.as_bytes().chunks(1))))
}

/// Signs a checkpoint of `leaves` with the chain's newest key.
fn observe(chain: &Living, origin: Origin, leaves: &str, lines: &[String]) -> Observation {
    let (size, root, extensions) = (leaves.len() as u64, root(leaves).0, lines.to_vec());
    let text = Checkpoint { origin: origin.to_string(), size, root, extensions }.to_string();
    let (mut note, key) = (Note::new(text.clone()), key(chain));
    note.add(&origin.key(key.public()), &key.sign(text.as_bytes()));
    Observation { note: note.to_string(), configs: chain.path().blocks() }
}

/// Adds a config block that names a second checkpoint key, and one that retires the first.
fn with_new_key(chain: Living) -> Living {
    chain.rotate(KeyRole::Checkpoint).change(Change::RetireCheckpointKeys)
}

fn source() -> KeySource {
    KeySource::Genesis(GENESIS.clone())
}

#[test]
fn a_key_signs_only_the_sizes_at_which_the_newest_config_names_it() {
    let (old, new) = (Living::new(), with_new_key(Living::new()));
    for (signer, leaves, is_valid) in
        [(&old, "abcd", true), (&old, "abcde", false), (&new, "abc", false), (&new, "abcd", true)]
    {
        let observed = observe(signer, origin(None), leaves, &[]);
        let opened = source().open_after(&observed, &new.path().blocks());
        assert_eq!(opened.is_ok(), is_valid, "{leaves}");
    }
}

#[test]
fn given_keys_hold_for_one_chain_and_all_its_restores() {
    let (chain, other) = (Living::new(), Origin { genesis: Hex([1; 32]), restore: None });
    let [ours, theirs] = [origin(None), other].map(|it| it.key(key(&chain).public()));
    assert!(LogKeys::given(&[ours.clone(), theirs]).is_none());
    let keys = LogKeys::given(&[ours]).unwrap();
    let open = |origin| keys.open(&observe(&chain, origin, "a", &[]).note);
    assert_eq!(open(other).unwrap_err(), CheckpointError::OtherLog(other.to_string()));

    let restored = open(origin(Some(RESTORE))).unwrap();
    let accepting = |hash| Demands { accepted_restores: vec![hash], ..Demands::default() };
    assert_eq!(accepting(root("")).check(&restored), Err(CheckpointError::Restored(RESTORE)));
    assert_eq!(accepting(RESTORE).check(&restored).unwrap().origin, origin(Some(RESTORE)));
}

#[test]
fn two_checkpoints_prove_a_breach_only_if_they_contradict_each_other() {
    let chain = Living::new();
    let plain = |leaves| observe(&chain, origin(None), leaves, &[]);
    let after = |leaves, seen| {
        let line = SignedCheckpoint::after_line(source().open(&plain(seen)).unwrap().digest());
        observe(&chain, origin(None), leaves, &[line])
    };
    let prefix = |leaves| Some(Prefix { root: root(leaves), proof: vec![root("c")] });
    let restored = origin(Some(RESTORE));
    for (later, prefix, expected) in [
        (plain("ab"), None, Err("Consistent")),
        (plain("ax"), None, Ok(Breach::Fork(2))),
        (plain("abc"), prefix("ab"), Err("Consistent")),
        (plain("axc"), prefix("ax"), Ok(Breach::Fork(2))),
        (plain("abc"), prefix("ax"), Err("Prefix")),
        (plain("abc"), None, Err("Prefix")),
        (after("a", "ab"), None, Ok(Breach::Rollback { from: 2, to: 1 })),
        (after("a", "ax"), None, Err("Unordered")),
        (observe(&chain, restored, "ab", &[]), None, Ok(Breach::Restore(restored))),
    ] {
        let proven = Evidence { earlier: plain("ab"), later, prefix }.check(&source(), None);
        let found = proven.map(|it| it.breach).map_err(|error| format!("{error:?}"));
        assert_eq!(found, expected.map_err(String::from));
    }
    let breaches =
        [Breach::Fork(2), Breach::Rollback { from: 2, to: 1 }, Breach::Restore(restored)];
    assert_eq!(breaches.map(|it| it.kind()), ["fork", "rollback", "restore"]);
}

#[test]
fn evidence_says_if_its_key_has_been_replaced_or_its_configs_differ() {
    let old = Living::new();
    let [earlier, later] = ["ab", "ax"].map(|leaves| observe(&old, origin(None), leaves, &[]));
    let mut evidence = Evidence { earlier, later, prefix: None };
    let admin = old.clone().rotate(KeyRole::Admin);
    let doubts = |evidence: &Evidence, known: &Living| {
        let proven = evidence.check(&source(), Some(&known.path())).unwrap();
        [proven.key_replaced_in, proven.configs_differ_in].map(|block| block.map(|it| it.0))
    };
    assert_eq!(doubts(&evidence, &admin), [None, None]);
    assert_eq!(doubts(&evidence, &with_new_key(admin.clone())), [Some(5), None]);
    evidence.later.configs = old.rotate(KeyRole::Endorser).path().blocks();
    assert_eq!(doubts(&evidence, &admin), [None, Some(3)]);
}
