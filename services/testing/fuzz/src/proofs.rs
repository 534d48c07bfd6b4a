//! Receipts, and the formats of transparency logs.

use std::{fmt::Display, fs, str::FromStr, sync::LazyLock};

use selvage_proof::{Genesis, Outcome, Proved, Receipt, Require, Trust};
use selvage_testkit::fixture;
use selvage_tlog::{Checkpoint, Note, Policy, Tile, VerifierKey, bundle, witness};
use serde_json::Value;

use crate::Parser;

/// The receipts of the clients' tests, each with the directory that holds it and its block 0.
const RECEIPTS: [(&str, &str); 5] = [
    ("0.1.0", "receipt.json"),
    ("version-2", "early.json"),
    ("version-2", "conflict.json"),
    ("version-2", "cut.json"),
    ("version-2", "committed.json"),
];

/// A receipt that verifies proves nothing that the original does not.
pub(crate) const RECEIPT: Parser = Parser {
    name: "receipt",
    seeds: || RECEIPTS.map(|(directory, name)| read(directory, name)).into(),
    check: |input| {
        let Ok(receipt) = Receipt::parse(input) else { return false };
        let Some(proved) = verify(&receipt) else { return false };
        let is_same = |it: &Proved| {
            (&it.event, it.height, it.time) == (&proved.event, proved.height, proved.time)
                && (it.outcome == proved.outcome || matches!(proved.outcome, Outcome::Unproved(_)))
        };
        assert!(ORIGINALS.iter().any(is_same), "{proved:?}");
        let is_committed = |it: &Proved| it.check(Require::Committed).is_ok();
        assert!(
            !is_committed(&proved) || ORIGINALS.iter().any(|it| is_same(it) && is_committed(it))
        );
        true
    },
};

/// Notes, checkpoints, keys, tile paths and bundles are written as they were read, and a witness's
/// signature holds for no other text. Each parser gets every input.
pub(crate) const NOTE: Parser = Parser {
    name: "note",
    seeds: || {
        let (note, key) = &*COSIGNED;
        let (whole, key) = (note.to_string(), key.to_string());
        let signatures = &whole[note.text().len() + 1..];
        let paths = ["1/x001/234.p/17", "entries/000"];
        let others = [&whole, note.text(), signatures, &key, "\0\x01a\0\0"];
        others.into_iter().chain(paths).map(Vec::from).collect()
    },
    check: |input| {
        let (original, key) = &*COSIGNED;
        if let Some(entries) = bundle::entries(input) {
            let mut written = Vec::new();
            entries.iter().for_each(|entry| bundle::push(&mut written, entry));
            assert_eq!(written, input);
        }
        if let Ok(signature) = witness::response(200, input, original, key) {
            assert_eq!(Some(&signature[..]), original.signature(key));
        }
        let Ok(text) = str::from_utf8(input) else { return false };
        if let Some(tile) = Tile::parse(text) {
            assert!(tile.to_string() == text && tile.tree_size() >= tile.indexes().end);
        }
        if let Ok(key) = text.parse::<VerifierKey>() {
            assert_eq!(key.to_string().parse(), Ok(key));
        }
        round_trip::<Checkpoint>(text);
        let Some(note) = round_trip::<Note>(text) else { return false };
        let is_cosigned = Policy::new(vec![key.clone()], None).unwrap().check(&note).is_ok();
        assert!(!is_cosigned || note.text() == original.text());
        true
    },
};

static TRUSTS: LazyLock<[Trust; 2]> = LazyLock::new(|| {
    let genesis = |directory| Genesis::decode(read(directory, "genesis.block")).unwrap();
    ["0.1.0", "version-2"].map(|directory| Trust::new(&genesis(directory), "events"))
});

static ORIGINALS: LazyLock<[Proved; 5]> = LazyLock::new(|| {
    RECEIPTS
        .map(|(directory, name)| verify(&Receipt::parse(&read(directory, name)).unwrap()).unwrap())
});

/// A checkpoint, and the key of the witness that cosigned it.
static COSIGNED: LazyLock<(Note, VerifierKey)> = LazyLock::new(|| {
    let receipt: Value = serde_json::from_slice(&read("version-2", "early.json")).unwrap();
    let key = String::from_utf8(read("version-2", "witness.key")).unwrap();
    (receipt["checkpoint"]["note"].as_str().unwrap().parse().unwrap(), key.parse().unwrap())
});

fn read(directory: &str, name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("../clients/fixtures/{directory}/{name}"))).unwrap()
}

fn verify(receipt: &Receipt) -> Option<Proved> {
    TRUSTS.iter().find_map(|trust| receipt.verify_with(trust).ok())
}

/// Parses `text`, and checks that the value is written as the same text.
fn round_trip<T: FromStr + Display>(text: &str) -> Option<T> {
    text.parse().ok().inspect(|value: &T| assert_eq!(value.to_string(), text))
}
