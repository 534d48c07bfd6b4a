//! Tests the formats, and compares the proofs with those of a tree that is hashed whole.

use std::{convert::Infallible, ops::Range};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use selvage_ledger::{Hash, merkle};

use crate::{
    tree::{self, Frontier, Head, Subtree},
    witness::{self, Refusal},
    *,
};

const ORIGIN: &str = "example.com/log";

fn entries(leaves: Range<u64>) -> Vec<[u8; 8]> {
    leaves.map(u64::to_be_bytes).collect()
}

fn head(size: u64) -> Head {
    Head { size, root: merkle::root(&entries(0..size)) }
}

fn subtree_hash(Subtree { height, index }: Subtree) -> Result<Hash, Infallible> {
    Ok(merkle::root(&entries(index << height..(index + 1) << height)))
}

fn proof(ranges: Vec<Range<u64>>) -> Vec<Hash> {
    ranges.into_iter().map(|range| tree::hash(range, subtree_hash).unwrap()).collect()
}

fn key(name: &str, seed: u8) -> (VerifierKey, Ed25519KeyPair) {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
    (VerifierKey::of_log(name, pair.public_key().as_ref().try_into().unwrap()), pair)
}

fn signed() -> Note {
    let Head { size, root } = head(5);
    let checkpoint = Checkpoint { origin: ORIGIN.into(), size, root, extensions: Vec::new() };
    let (mut note, (key, pair)) = (Note::new(checkpoint.to_string()), key(ORIGIN, 0));
    note.add(&key, pair.sign(note.text().as_bytes()).as_ref());
    note
}

fn witness_key(seed: u8) -> VerifierKey {
    key(&format!("w{seed}"), seed).0.for_cosignatures()
}

fn cosign(note: &mut Note, seed: u8, time: u64) {
    let message = format!("cosignature/v1\ntime {time}\n{}", note.text());
    let signature = key("any", seed).1.sign(message.as_bytes());
    note.add(&witness_key(seed), &[&time.to_be_bytes(), signature.as_ref()].concat());
}

#[test]
fn frontier_and_inclusion_proofs_agree_with_the_whole_tree() {
    let mut frontier = Frontier::default();
    for size in 1..=40 {
        let completed = frontier.push(&u64::to_be_bytes(size - 1));
        assert_eq!(completed.len() as u32, size.trailing_zeros());
        for (height, hash) in (1..).zip(completed) {
            assert_eq!(Ok(hash), subtree_hash(Subtree { height, index: (size >> height) - 1 }));
        }
        assert_eq!(frontier.head(), head(size));
        assert_eq!(Frontier::read(size, subtree_hash).unwrap().head(), head(size));
        for index in 0..size {
            let path = proof(tree::inclusion(index, size));
            assert_eq!(path, merkle::path(&entries(0..size), index as usize));
            assert!(frontier.head().includes(index, &index.to_be_bytes(), &path));
            assert!(!frontier.head().includes(index, b"another", &path));
        }
    }
}

#[test]
fn consistency_proof_holds_for_a_prefix_and_for_nothing_else() {
    let heads = Vec::from_iter((0..=34).map(head));
    for (old, new) in heads.iter().flat_map(|old| heads.iter().map(move |new| (old, new))) {
        let proof = proof(tree::consistency(old.size, new.size));
        assert_eq!(new.extends(old, &proof), old.size <= new.size, "{old:?} {new:?}");
        assert!(!new.extends(&Head { root: [7; 32], ..*old }, &proof));
        assert!(old.size == 0 || !Head { root: [7; 32], ..*new }.extends(old, &proof));
        assert!(!new.extends(old, &[&proof[..], &[old.root]].concat()));
        for changed in 0..proof.len() {
            let mut proof = proof.clone();
            proof[changed][0] ^= 1;
            assert!(!new.extends(old, &proof));
        }
    }
}

#[test]
fn consistency_proofs_are_those_of_the_example_in_rfc_6962() {
    assert_eq!(tree::consistency(3, 7), [2..3, 3..4, 0..2, 4..7]);
    assert_eq!(tree::consistency(4, 7), [Range { start: 4, end: 7 }]);
    assert_eq!(tree::consistency(6, 7), [4..6, 6..7, 0..4]);
}

#[test]
fn proofs_and_the_reads_for_them_grow_with_the_logarithm_of_the_size() {
    for bits in 2..=63 {
        let size = (1u64 << bits) - 1;
        for at in [1, size / 3, size / 2, size - 1] {
            for ranges in [tree::inclusion(at, size), tree::consistency(at, size)] {
                assert!(ranges.len() <= bits + 1);
                assert!(ranges.into_iter().flat_map(tree::subtrees).count() <= 2 * bits);
            }
        }
    }
}

#[test]
fn tile_has_one_path() {
    for (path, size) in [
        ("0/000", 256),
        ("0/005.p/1", 1281),
        ("1/001.p/17", 69_888),
        ("entries/x001/000", 256_256),
        ("0/x001/x234/067.p/255", 1_234_067 * 256 + 255),
    ] {
        let tile = Tile::parse(path).unwrap();
        assert_eq!((tile.to_string().as_str(), tile.tree_size()), (path, size));
    }
    let too_large = "0/x018/x446/x744/x073/x709/x551/615";
    for path in "0/0 00/000 0/x000/001 0/001/000 0/x001 0/000.p/0 0/000.p/256 0/000.p/01 0/+00 \
                 8/000 7/000 -1/000 data/000 0/000/ 0"
        .split(' ')
        .chain([too_large, ""])
    {
        assert_eq!(Tile::parse(path), None, "{path}");
    }
}

#[test]
fn every_subtree_can_be_computed_from_its_tile() {
    let size = 1100;
    let subtrees = tree::inclusion(700, size)
        .into_iter()
        .chain(std::iter::once(0..size))
        .flat_map(tree::subtrees);
    for subtree in subtrees {
        let tile = Tile::holding(subtree, size);
        assert!(tile.tree_size() <= size);
        let Level::Hashes(height) = tile.level() else { panic!("{tile} holds entries") };
        let hashes = tile.indexes().map(|index| subtree_hash(Subtree { height, index }).unwrap());
        let content = Vec::from_iter(hashes.flatten());
        assert_eq!(tile.hash_of(subtree, &content), subtree_hash(subtree).ok());
        assert_eq!(tile.hash_of(subtree, &content[32..]), None);
    }
}

#[test]
fn key_is_read_as_it_is_printed_and_a_mistake_is_named() {
    for key in (0..20).flat_map(|seed| [key(ORIGIN, seed).0, witness_key(seed)]) {
        assert_eq!(format!("\u{feff} {key}\r\n").parse(), Ok(key));
    }
    let text = witness_key(1).to_string();
    for (text, error) in [
        (text.replace("w1", "w2"), KeyError::Id),
        (text[..text.len() - 4].into(), KeyError::Form),
        (format!("PRIVATE+KEY+{text}"), KeyError::Private),
        ("w1+00000000+BgAA".into(), KeyError::Unsupported(6)),
        ("w1".into(), KeyError::Form),
    ] {
        assert_eq!(text.parse::<VerifierKey>(), Err(error));
    }
}

#[test]
fn no_changed_byte_leaves_a_note_valid() {
    let mut note = signed();
    cosign(&mut note, 1, 1_700_000_000);
    let policy = Policy::new(vec![witness_key(1)], None).unwrap();
    let (log_key, _) = key(ORIGIN, 0);
    let is_valid = |bytes: &[u8]| {
        let note = str::from_utf8(bytes).ok().and_then(|text| text.parse::<Note>().ok());
        note.is_some_and(|note| note.verify(&log_key) == Ok(Some(0)) && policy.check(&note).is_ok())
    };
    let bytes = note.to_string().into_bytes();
    assert!(is_valid(&bytes));
    for index in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[index] ^= 1;
        assert!(!is_valid(&changed) && !is_valid(&bytes[..index]), "byte {index}");
    }
}

#[test]
fn checkpoint_has_one_spelling() {
    let text = signed().text().to_owned();
    for text in [text.clone(), format!("{text}more\n")] {
        assert_eq!(text.parse::<Checkpoint>().unwrap().to_string(), text);
    }
    let sizes = ["05", "+5", "-5", "9223372036854775808", ""];
    let others = [format!("{text}\n"), text.replace(ORIGIN, ""), text.replace('=', "")];
    for text in sizes.map(|it| text.replace("\n5\n", &format!("\n{it}\n"))).iter().chain(&others) {
        assert_eq!(text.parse::<Checkpoint>(), Err(NoteError::NotACheckpoint), "{text}");
    }
}

#[test]
fn policy_counts_each_of_its_witnesses_once() {
    let policy = Policy::new([1, 2, 3].map(witness_key).into(), Some(2)).unwrap();
    let mut note = signed();
    cosign(&mut note, 9, 50);
    cosign(&mut note, 1, 30);
    let text = note.to_string();
    let twice: Note = format!("{text}{}\n", text.lines().last().unwrap()).parse().unwrap();
    let missing = vec!["w2".into(), "w3".into()];
    assert_eq!(policy.check(&twice), Err(Unwitnessed::TooFew { found: 1, threshold: 2, missing }));
    cosign(&mut note, 3, 20);
    let witnesses = vec!["w1".into(), "w3".into()];
    assert_eq!(policy.check(&note), Ok(Cosigned { witnesses, time: 20 }));

    let renamed = vec![witness_key(1), key("alias", 1).0];
    assert_eq!(Policy::new(renamed, None), Err(PolicyError::Repeated("alias".into())));
    for threshold in [0, 2] {
        let refused = Policy::new(vec![witness_key(1)], Some(threshold));
        assert_eq!(refused, Err(PolicyError::Threshold(threshold, 1)));
    }
}

#[test]
fn only_a_valid_cosignature_on_the_same_text_is_taken_from_a_response() {
    let note = signed();
    let line = |text: String, seed| {
        let mut note = Note::new(text);
        cosign(&mut note, seed, 30);
        format!("{}\n", note.to_string().lines().last().unwrap())
    };
    let read =
        |status, body: &str| witness::response(status, body.as_bytes(), &note, &witness_key(1));
    let (own, other) = (line(note.text().into(), 1), line(note.text().into(), 2));
    assert_eq!(read(200, &format!("{other}{own}")).unwrap().len(), 72);
    assert_eq!(read(200, &other), Err(Refusal::OtherKey));
    let longer = format!("more\n\n{}", line(format!("{}\nmore\n", note.text()), 1));
    for body in [&line("another\n".into(), 1), &longer, "", "<html>"] {
        assert!(matches!(read(200, body), Err(Refusal::Invalid(_))), "{body}");
    }
    assert_eq!(read(409, "17\n"), Err(Refusal::Conflict(17)));
    assert_eq!(read(409, "busy"), Err(Refusal::Status(409)));
}

#[test]
fn bundles_cover_a_tree_and_split_into_their_entries() {
    let paths = |size| Vec::from_iter(Tile::bundles(size).map(|tile| tile.to_string()));
    assert_eq!(paths(256), ["entries/000"]);
    assert_eq!(paths(300), ["entries/000", "entries/001.p/44"]);
    let mut content = Vec::new();
    bundle::push(&mut content, b"one");
    bundle::push(&mut content, b"");
    assert_eq!(bundle::entries(&content), Some(vec![&b"one"[..], &b""[..]]));
    assert_eq!((bundle::entries(&content[..4]), bundle::entries(&content[..6])), (None, None));
}

#[test]
fn note_is_read_up_to_each_of_its_limits() {
    let is_note = |text: String| text.parse::<Note>().is_ok();
    let line = "— name AAAAAAA=\n";
    assert_eq!([100, 101].map(|it| is_note(format!("text\n\n{}", line.repeat(it)))), [true, false]);
    let sized = |bytes: usize| format!("{}\n\n{line}", " ".repeat(bytes - line.len() - 2));
    assert_eq!([131_072, 131_073].map(|bytes| is_note(sized(bytes))), [true, false]);
    assert!(!is_note(format!("a\tb\n\n{line}")));
    assert!(!is_note("text\n\n— name AAAAAA==\n".into()), "the signature is only a key's id");
    for name in ["", "a+b", "a\u{a0}b", "a\u{7f}b"] {
        assert!(!is_note(format!("text\n\n{}", line.replace("name", name))), "{name:?}");
    }
}

#[test]
fn name_of_a_key_has_at_most_255_bytes() {
    let read = |bytes| key(&"n".repeat(bytes), 1).0.to_string().parse::<VerifierKey>().err();
    assert_eq!([255, 256].map(read), [None, Some(KeyError::Form)]);
}

#[test]
fn new_signature_replaces_only_that_of_the_same_key() {
    let (old, new, mut note) = (key(ORIGIN, 1).0, key(ORIGIN, 2).0, Note::new("text\n".into()));
    for (key, signature) in [(&old, b"1"), (&new, b"2"), (&new, b"3")] {
        note.add(key, signature);
    }
    assert_eq!([&old, &new].map(|key| note.signature(key).unwrap()), [b"1", b"3"]);
}

#[test]
fn policy_keeps_its_witnesses_and_by_default_requires_them_all() {
    let policy = Policy::new(vec![key("w1", 1).0, witness_key(2)], None).unwrap();
    assert_eq!((policy.keys(), policy.threshold()), (&[1, 2].map(witness_key)[..], 2));
}

#[test]
fn witness_is_asked_in_the_specifications_form_and_each_refusal_is_told_apart() {
    let (note, zeros) = (signed(), format!("{}=", "A".repeat(43)));
    assert_eq!(witness::request(3, &[[0; 32]], &note), format!("old 3\n{zeros}\n\n{note}"));
    let refusals = [403, 404, 422, 500]
        .map(|status| witness::response(status, b"", &note, &witness_key(1)).unwrap_err());
    use Refusal::{Inconsistent, Status, Untrusted};
    assert_eq!(refusals, [Untrusted(403), Untrusted(404), Inconsistent, Status(500)]);
}

#[test]
fn subtree_is_held_by_the_widest_tile_that_the_tree_has() {
    for (height, index, size, path) in [
        (0, 255, 300, "0/000"),
        (0, 256, 300, "0/001.p/44"),
        (3, 64, 600, "0/002.p/88"),
        (9, 128, 66_304, "1/001.p/3"),
    ] {
        assert_eq!(Tile::holding(Subtree { height, index }, size).to_string(), path);
    }
    assert_eq!(Subtree { height: 3, index: 2 }.last_leaf(), 23);
    assert_eq!(Frontier::read(5, subtree_hash).unwrap().size(), 5);
}
