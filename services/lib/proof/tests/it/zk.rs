//! Tests of zero-knowledge proofs. The key, the proof and the digest were made by snarkjs and
//! Python, independently of this crate.

use ark_bn254::{Fq, Fq2, Fr, G2Affine};
use ark_ff::{BigInteger, PrimeField};
use selvage_event::json::Json;
use selvage_proof::zk::{self, Circuit};
use selvage_testkit::fixture;
use serde_json::{Value, json};

fn file(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(&format!("groth16/{name}.json"))).unwrap())
        .unwrap()
}

fn circuit(key: &Value) -> Result<Circuit, String> {
    Circuit::new(key.to_string().as_bytes(), &["product".into()]).map_err(|error| error.to_string())
}

/// Verifies the fixture's event and proof on `chain`, after setting `value` at the JSON `pointer`.
fn check(chain: &str, pointer: &str, value: Value) -> Result<(), String> {
    let mut event = file("event");
    event["details"]["zk_proof"] = file("proof");
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    match event.pointer_mut(parent).unwrap() {
        Value::Array(items) => items[key.parse::<usize>().unwrap()] = value,
        object => object[key] = value,
    }
    let text = event.to_string();
    circuit(&file("verification_key"))?
        .check(chain, &Json::parse(&text, 12).unwrap())
        .map_err(|error| error.to_string())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(words), "{message:?} should contain {words:?}");
}

/// Returns `number` plus the order of the field `F`, which represents the same element.
fn wrapped<F: PrimeField>(number: &Value) -> Value {
    let mut sum: F::BigInt = number.as_str().unwrap().parse().ok().unwrap();
    sum.add_with_carry(&F::MODULUS);
    sum.to_string().into()
}

#[test]
fn a_proof_from_snarkjs_passes() {
    assert_eq!(check("default", "/submitted_by", json!("anybody")), Ok(()));
    let event = file("event").to_string();
    let digest = zk::digest("default", &Json::parse(&event, 12).unwrap());
    assert_eq!(digest.to_string(), file("public")[1]);
}

#[test]
fn the_same_proof_fails_on_any_other_event_or_chain() {
    refused(check("other", "/submitted_by", json!("anybody")), "does not hold for this event");
    for (pointer, value) in [
        ("/event_id", json!("lot-8")),
        ("/entity_id", json!("PALLET-2")),
        ("/event_type", json!("opened")),
        ("/occurred_at", json!(1)),
        ("/expected_version", json!(null)),
        ("/corrects", json!("lot-6")),
        ("/void", json!(true)),
        ("/inputs", json!(["PALLET-2"])),
        ("/details_cid", json!("Qm")),
        ("/details/product", json!(3234)),
        ("/details/weight", json!(412.6)),
        ("/details/note", json!("")),
        ("/details/zk_proof/pi_c", file("proof")["pi_a"].take()),
    ] {
        refused(check("default", pointer, value), "does not hold for this event");
    }
}

#[test]
fn decimals_share_a_digest_only_if_they_are_equal() {
    let digest = |weight: &str| {
        let event = format!(r#"{{"details": {{"weight": {weight}}}}}"#);
        zk::digest("default", &Json::parse(&event, 12).unwrap())
    };
    assert_eq!(digest("412.5"), digest("4.1250e2"));
    assert_ne!(digest("412.5"), digest("412.50000000000000001"));
    assert_eq!(digest("4.12500000000000000010e2"), digest("412.50000000000000001"));
}

#[test]
fn a_refusal_of_an_event_with_erasable_values_does_not_give_its_digest() {
    let refusal = check("other", "/erasable", json!(["product"])).unwrap_err();
    assert_eq!(refusal, zk::ProofError::InvalidForErasable.to_string());
}

#[test]
fn any_proof_but_null_counts_as_offered() {
    let is_offered = |proof| {
        zk::is_offered(
            &Json::parse(&format!(r#"{{"details":{{"zk_proof":{proof}}}}}"#), 3).unwrap(),
        )
    };
    assert_eq!(["null", "false", "{}"].map(is_offered), [false, true, true]);
}

#[test]
fn a_public_input_is_a_number_below_the_order() {
    for value in [
        json!(null),
        json!(-1),
        json!(1.5),
        json!("0x1"),
        json!("+3233"),
        json!(format!("{:078}", 3233)),
        wrapped::<Fr>(&json!("3233")),
    ] {
        refused(check("default", "/details/product", value), "details.product is a public input");
    }
}

#[test]
fn every_point_of_a_proof_is_checked() {
    let on_twist = |x: u64| G2Affine::get_point_from_x_unchecked(Fq2::from(x), true);
    let G2Affine { x, y, .. } = (1..).find_map(on_twist).unwrap();
    let outsider = [x, y, Fq2::from(1)].map(|it| [it.c0.to_string(), it.c1.to_string()]);
    for (pointer, value, words) in [
        ("/pi_a", json!(["1", "3", "1"]), "pi_a: the point is not on the curve"),
        ("/pi_a", json!(["0", "1", "0"]), "at infinity"),
        ("/pi_c", json!(["0", "0", "1"]), "pi_c: the point is"),
        ("/pi_a/0", wrapped::<Fq>(&file("proof")["pi_a"][0]), "below the field's order"),
        ("/pi_a/0", json!("9".repeat(100_000)), "below the field's order"),
        ("/pi_b", json!(outsider), "pi_b: the point is not in the subgroup"),
        ("/pi_b", json!([]), "pi_b: invalid length"),
        ("/protocol", json!("plonk"), "it is for plonk"),
        ("", json!("0xabcd"), "not a snarkjs proof"),
        ("", json!(null), "requires a Groth16 proof"),
    ] {
        refused(check("default", &format!("/details/zk_proof{pointer}"), value), words);
    }
}

#[test]
fn a_key_that_would_prove_nothing_is_refused() {
    let key = file("verification_key");
    for (pointer, value, words) in [
        ("/vk_delta_2", key["vk_gamma_2"].clone(), "anybody can forge"),
        ("/IC/2", json!(["0", "1", "0"]), "IC[2]: the point is at infinity"),
        ("/IC", json!(key["IC"].as_array().unwrap()[..2]), "it has 1 public inputs"),
        ("/IC", json!([]), "IC is empty"),
        ("/curve", json!("bls12381"), "on bls12381"),
    ] {
        let mut key = key.clone();
        *key.pointer_mut(pointer).unwrap() = value;
        refused(circuit(&key), words);
    }
}
