//! Tests of issuing and verifying receipts.

use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_event::{Event, Group, limits::DEPTH_MAX};
use selvage_ledger::Height;
use selvage_proof::{
    ConfigPath, Genesis, Outcome, Proved, Receipt, ReceiptError, Require, Trust, Unproved,
};
use serde_json::{Value, json};

use super::*;

static FOUNDING: LazyLock<ConfigPath> = LazyLock::new(|| ConfigPath::new(&GENESIS));

fn issue(block: &Block, index: u32) -> String {
    let id = format!("{}-{index}", block::number(block));
    let receipt = Receipt::issue(&FOUNDING, "events", block, index, &id).unwrap();
    serde_json::to_string(&receipt).unwrap()
}

fn sample() -> String {
    issue(&chain(&OURS, 5)[5], 2)
}

/// Returns the receipt of the event `id` in a group of `a`, `b` and `c`.
fn member_sample(id: &str) -> String {
    let event = |id: &str| Event {
        entity: id.into(),
        ..Event::read(&entry_in("events", id), "events").unwrap()
    };
    let group = Group::new(["a", "b", "c"].map(event).into()).unwrap();
    let entry = group.wrap("orders", "events", |_| Endorsements::default());
    let mut chain = chain(&OURS, 1);
    seal(&OURS, &mut chain, [entries(2), vec![entry]].concat(), |_| ());
    assert!(Receipt::issue(&FOUNDING, "events", &chain[2], 2, group.id()).is_none());
    serde_json::to_string(&Receipt::issue(&FOUNDING, "events", &chain[2], 2, id).unwrap()).unwrap()
}

fn verify(file: impl AsRef<[u8]>) -> Result<Proved, ReceiptError> {
    Receipt::parse(file.as_ref())?.verify(&GENESIS, "events")
}

#[track_caller]
fn refused(file: impl AsRef<[u8]>, words: &str) {
    let error = verify(file).unwrap_err().to_string();
    assert!(error.contains(words), "{error:?} should contain {words:?}");
}

/// Serialises a receipt, and restores the long serial number that `Value` has rounded.
pub(super) fn text(receipt: &Value) -> String {
    receipt.to_string().replace("1e+30", "1e30").replace("1e30", &format!("1{:030}", 1))
}

/// Returns the JSON pointers of `value` and of everything inside it.
pub(super) fn pointers(at: String, value: &Value) -> Vec<String> {
    let inside: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => (0..).map(|n: u32| n.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let inside = inside.into_iter().flat_map(|(key, it)| pointers(format!("{at}/{key}"), it));
    inside.chain([at.clone()]).collect()
}

/// Returns values that differ slightly from `value`. Most of them are still well formed.
pub(super) fn changes(value: &Value) -> Vec<Value> {
    match value {
        Value::Null => vec![json!(0), json!("")],
        Value::Bool(it) => vec![json!(!it)],
        Value::Number(it) => match it.as_i64() {
            Some(it) => vec![json!(it + 1), json!(it - 1), json!(it + 2), json!(it.to_string())],
            None => vec![json!(it.as_f64().unwrap() * 1.000_001)],
        },
        Value::String(it) => {
            let chars: Vec<char> = it.chars().collect();
            let places = (0..chars.len()).step_by(1 + chars.len() / 40).chain([chars.len() - 1]);
            let change = |at: usize| {
                let mut chars = chars.clone();
                chars[at] = if chars[at] == '0' { '1' } else { '0' };
                String::from_iter(chars)
            };
            let all = places.map(change).chain([it.to_uppercase(), format!("{it}AAAA")]);
            all.filter(|changed| changed != it).map(Value::from).collect()
        }
        Value::Array(it) if it.is_empty() => vec![json!([null]), json!(null)],
        Value::Array(it) => vec![it[1..].into(), [&it[..], &it[..1]].concat().into()],
        Value::Object(it) => {
            let without = |key| it.clone().into_iter().filter(|(other, _)| other != key).collect();
            let more = it.clone().into_iter().chain([("approved".into(), json!(true))]).collect();
            it.keys().map(without).chain([more]).collect()
        }
    }
}

#[test]
fn every_event_of_a_block_of_any_size_has_a_receipt() {
    for (number, block) in (0..).zip(chain(&OURS, 9)).skip(1) {
        for index in 0..number {
            let Proved { event, height, time, .. } = verify(issue(&block, index)).unwrap();
            assert_eq!(event.id, format!("{number}-{index}"));
            assert_eq!(height, Height::new(BlockNumber(number.into()), index));
            let millis = 1_800_000_000_000 + u64::from(number);
            assert_eq!(time, std::time::UNIX_EPOCH + Duration::from_millis(millis));
        }
        assert!(Receipt::issue(&FOUNDING, "events", &block, number, "1-0").is_none());
    }
}

#[test]
fn changing_adding_or_removing_any_one_value_fails() {
    for sample in [sample(), member_sample("b")] {
        let pointers = check_every_change_fails(&sample, &Trust::new(&GENESIS, "events"));
        assert!(pointers.len() > 35 && pointers.contains(&"/event/details/seals/2/n".into()));
    }
}

#[test]
fn a_receipt_of_release_0_1_0_proves_ordering_only() {
    let receipt = include_str!("../../../../../clients/fixtures/0.1.0/receipt.json");
    let genesis = include_bytes!("../../../../../clients/fixtures/0.1.0/genesis.block");
    let genesis = Genesis::decode(&genesis[..]).unwrap();
    let verify = |text: &str| Receipt::parse(text.as_bytes())?.verify(&genesis, "events");
    let proved = verify(receipt).unwrap();
    assert_eq!(proved.outcome, Outcome::Unproved(Unproved::FirstVersion));
    assert!(proved.check(Require::default()).is_ok() && proved.check(Require::Committed).is_err());
    for more in [
        r#""proves": ["ordering"]"#,
        r#""configs": []"#,
        r#""last_config": 0"#,
        r#""disclosures": []"#,
    ] {
        let longer = receipt.replace(r#""version": 1"#, &format!(r#""version": 1, {more}"#));
        assert!(verify(&longer).is_err(), "{more}");
    }
    assert!(verify(&receipt.replace(r#""version": 1"#, r#""version": 2"#)).is_err());
}

/// Checks that `sample` verifies, and that no change to it does. Returns the pointers of its values.
pub(super) fn check_every_change_fails(sample: &str, trust: &Trust) -> Vec<String> {
    let verify = |text: String| Receipt::parse(text.as_bytes())?.verify_with(trust);
    let receipt: Value = serde_json::from_str(sample).unwrap();
    verify(text(&receipt)).unwrap();
    let pointers = pointers(String::new(), &receipt);
    for pointer in &pointers {
        for change in changes(receipt.pointer(pointer).unwrap()) {
            let mut changed = receipt.clone();
            *changed.pointer_mut(pointer).unwrap() = change.clone();
            assert!(verify(text(&changed)).is_err(), "{pointer} may be {change}");
        }
    }
    pointers
}

#[test]
fn a_digit_that_no_float_holds_is_verified() {
    refused(sample().replace("000000000001,", "000000000002,"), "`event`");
    refused(sample().replace("412.50", "412.500000000000000000001"), "`event`");
    refused(sample().replace("412.50", "-412.50"), "`event`");
}

#[test]
fn a_byte_after_the_blocks_signature_is_noticed() {
    let mut receipt: Value = serde_json::from_str(&sample()).unwrap();
    let field = &mut receipt["block"]["signature"];
    let signature = BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap();
    *field = BASE64_STANDARD.encode([signature, vec![0]].concat()).into();
    refused(text(&receipt), "`block.signature`");
}

#[test]
fn an_event_of_the_greatest_depth_has_a_receipt() {
    let details = format!(r#"{}1{}"#, r#"{"a":"#.repeat(DEPTH_MAX), "}".repeat(DEPTH_MAX));
    let event = Event::system("deep", "nested", &details, Duration::ZERO).unwrap();
    let (mut chain, entry) =
        (chain(&OURS, 0), event.wrap("orders", "events", |_| Default::default()));
    seal(&OURS, &mut chain, vec![entry], |_| ());
    let receipt = Receipt::issue(&FOUNDING, "events", &chain[1], 0, "deep").unwrap();
    assert_eq!(receipt.verify(&GENESIS, "events").unwrap().event.json, event.json);
}

#[test]
fn a_repeated_field_is_refused_at_every_level() {
    for field in [r#""version":2,"#, r#""index":2,"#, r#""number":5,"#] {
        refused(sample().replace(field, &field.repeat(2)), "duplicate field");
    }
    refused(sample().replace(r#""weight":"#, r#""weight":1,"weight":"#), "appears twice");
}

#[test]
fn a_receipt_outlives_the_tools_that_rewrite_json() {
    let (sample, expected) = (sample(), verify(sample()).unwrap());
    let utf16 = format!("\u{feff}{sample}\r\n");
    for file in [
        text(&serde_json::from_str(&sample).unwrap()).replace(',', ",\r\n\t").into_bytes(),
        sample.replace('á', "\\u00e1").replace("412.50", "4.125E+2").into_bytes(),
        sample.replace(r#""n":0"#, r#""n":0.0"#).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        utf16.into_bytes(),
    ] {
        assert_eq!(verify(file).unwrap(), expected);
    }
}

#[test]
fn other_files_and_newer_receipts_are_refused_by_name() {
    refused(sample().replace(r#""version":2"#, r#""version":3,"more":0"#), "receipt format 3");
    refused(sample().repeat(2), "trailing characters");
    refused(r#"{"error":"HTTP error"}"#, "missing field `format`");
    refused("", "not a receipt");
    refused("[".repeat(100_000), "not a receipt");
}

#[test]
fn another_chain_of_the_same_name_proves_nothing() {
    let other = identity();
    let genesis = Genesis::new(other.genesis()).unwrap();
    let block = &chain(&other, 2)[2];
    let theirs = Receipt::issue(&ConfigPath::new(&genesis), "events", block, 0, "2-0").unwrap();
    refused(serde_json::to_string(&theirs).unwrap(), "another chain");
    refused(issue(block, 0), "not signed by the chain");
}

#[test]
fn a_transaction_that_imitates_an_event_is_not_one() {
    let mut chain = chain(&OURS, 1);
    seal(&OURS, &mut chain, vec![entry_in("mine", "forged")], |_| ());
    let receipt = Receipt::issue(&FOUNDING, "mine", &chain[2], 0, "forged").unwrap();
    refused(serde_json::to_string(&receipt).unwrap(), "not an event");
}

#[test]
fn a_genesis_whose_config_was_swapped_is_refused() {
    let swapped = Block { data: identity().genesis().data.clone(), ..OURS.genesis().clone() };
    let error = Genesis::decode(swapped.encode_to_vec()).unwrap_err();
    assert_eq!(error.to_string(), "its entries do not have the hash in its header");
}

#[test]
fn a_receipt_proves_one_event_of_a_group_and_shows_the_others() {
    for id in ["a", "b", "c"] {
        let Proved { event, group, .. } = verify(member_sample(id)).unwrap();
        assert_eq!(event.id, id);
        assert_eq!(Vec::from_iter(group.iter().map(|it| &*it.id)), ["a", "b", "c"]);
    }
    for (field, words) in
        [(r#""group_index":0"#, "`group_index`"), (r#""group_index":null"#, "null")]
    {
        refused(sample().replace(r#""index":2"#, &format!(r#""index":2,{field}"#)), words);
    }
}
