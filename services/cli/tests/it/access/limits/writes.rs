//! Checks that a request beyond a caller's limits is refused, and leaves no record.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use selvage_event::json::{Json, Style};
use serde_json::{Value, json};

use super::{
    super::ledger::call,
    world::{OURS, THEIRS, VAULT, World, event, key},
};

const WAIT: &str = "wait=committed&timeout=120";

fn allowed(id: &str) -> Value {
    event(id, "OURS-9", "made", OURS)
}

fn signed(mut event: Value) -> Value {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    event["sender"] = format!("0x{}", hex::encode(pair.public_key())).into();
    let text = event.to_string();
    let message = Json::parse(&text, 12).unwrap().to_vec(Style::Signed);
    event["signature"] = format!("0x{}", hex::encode(pair.sign(&message))).into();
    event
}

/// Returns each query and body with which an operation can submit `event`. An operation that
/// submits no events is tried once, without a body.
fn submissions(operation: &Value, event: &Value) -> Vec<(&'static str, Value)> {
    let id = &event["event_id"];
    let with_dry_run = |body: Value| vec![("", body.clone()), ("dry_run=true", body)];
    let crossing = |here: &Value, there: &Value| json!({"transaction_id": id, "destination": "partner", "event": here, "destination_event": there});
    match operation["operationId"].as_str().unwrap() {
        "submitEvent" => with_dry_run(event.clone()),
        "submitSignedEvent" => with_dry_run(signed(event.clone())),
        "submitEvents" => {
            let group = json!([self::event("ours-first", "OURS-8", "made", OURS), event]);
            let atomic = [("atomic=true", group.clone()), ("atomic=true&dry_run=true", group)];
            with_dry_run(json!([event])).into_iter().chain(atomic).collect()
        }
        "beginTransaction" => {
            let other = allowed(id.as_str().unwrap());
            vec![("", crossing(event, &other)), ("", crossing(&other, event))]
        }
        _ => vec![("", Value::Null)],
    }
}

/// Returns the state of each chain, once all that it has accepted is in blocks.
async fn chains(world: &World) -> Value {
    for chain in ["default", "partner", VAULT] {
        let path = format!("{chain}/events?{WAIT}");
        let marker = json!({"entity_id": "MARKER", "event_type": "made"});
        world.ledger.post(&key("admin"), &path, &marker).await.expect(200);
    }
    let mut states = json!({});
    for chain in
        world.ledger.get(&key("admin"), "/api/ledger/chains").await.expect(200).as_array().unwrap()
    {
        let name = chain["name"].as_str().unwrap();
        let stats = world.ledger.get(&key("admin"), &format!("{name}/stats")).await.expect(200);
        let markers =
            world.ledger.get(&key("admin"), &format!("{name}/summary?entity_id=MARKER")).await;
        let events = stats["total_events"].as_u64().unwrap()
            - markers.expect(200)["total"].as_u64().unwrap();
        states[name] = json!([events, stats["state"], stats["rejected_events"]]);
    }
    states
}

pub(super) async fn every_route_refuses_what_is_beyond_the_limits(world: &World) {
    let before = chains(world).await;
    let (theirs, mut linking) = (format!("{THEIRS}-1"), allowed("ours-new"));
    linking["inputs"] = json!(["OURS-1", theirs]);
    for (kind, chain, event, words) in [
        ("chains", VAULT, allowed("ours-new"), "may not use the chain"),
        ("chains", "nowhere", allowed("ours-new"), "may not use the chain"),
        ("entities", "default", event("ours-new", &theirs, "made", OURS), "entity_prefixes"),
        ("entities", "default", event(&theirs, &theirs, THEIRS, THEIRS), "entity_prefixes"),
        ("entities", "default", linking, "entity_prefixes"),
        ("types", "default", event("ours-new", "OURS-9", "recalled", OURS), "event_types"),
        ("ids", "default", allowed("unused"), "event_id_prefixes"),
        ("ids", "default", allowed(&theirs), "event_id_prefixes"),
        ("read", "default", allowed("ours-new"), "lacks the scope"),
        ("backup", "default", allowed("ours-new"), "lacks the scope"),
    ] {
        for (method, template, operation) in world.operations(false) {
            // Looking up outcomes only reads, and a cross-chain event can have no inputs.
            let name = &operation["operationId"];
            if (name == "getOutcomes" && kind != "chains")
                || (name == "recordBackup" && kind == "backup")
                || (name == "beginTransaction" && event["inputs"].is_array())
            {
                continue;
            }
            let path = template.replace("{chain}", chain).replace(['{', '}'], "");
            for (query, body) in submissions(operation, &event) {
                for credential in world.credentials(kind) {
                    let path = format!("{path}?{query}");
                    let answer =
                        call(world.ledger.address, &credential, (method.clone(), &path), &body)
                            .await;
                    let refusal = answer.json.get("results").map_or(&answer.json, |it| &it[0]);
                    let is_refused = refusal["status_code"] == 403
                        && refusal["message"].to_string().contains(words);
                    assert!(is_refused, "{kind} {path} {body}: {answer:?}");
                }
            }
        }
    }
    for (kind, destination) in
        [("party", "partner"), ("peers", VAULT), ("peers", "nowhere"), ("chains", VAULT)]
    {
        for credential in world.credentials(kind) {
            let body =
                json!({"transaction_id": "t", "destination": destination, "event": allowed("t")});
            world
                .ledger
                .post(&credential, "default/cross-chain", &body)
                .await
                .refuses(403, "its peers");
        }
    }
    assert_eq!(chains(world).await, before);
}

pub(super) async fn what_is_within_the_limits_is_recorded_with_its_sender(world: &World) {
    let path = format!("default/events?{WAIT}");
    for kind in ["chains", "entities", "types", "ids"] {
        for credential in world.credentials(kind) {
            let post = async |event: &Value| {
                world.ledger.post(&credential, &path, event).await.expect(200)
            };
            let mut event = json!({"entity_id": "OURS-9", "event_type": "made"});
            let first = post(&event).await;
            event["event_id"] = first["event_id"].clone();
            assert_eq!(
                (&first["status"], &post(&event).await["duplicate"]),
                (&json!("committed"), &json!(true))
            );
        }
    }
    for credential in world.credentials("entities") {
        // Another key of the party sent this event first.
        let retry = event("ours-bad", "OURS-1", "bad", OURS);
        assert_eq!(
            world.ledger.post(&credential, &path, &retry).await.expect(200)["status"],
            "rejected"
        );
    }
    let own = event("own-bad", "OURS-1", "bad", OURS);
    world.ledger.post(&key("entities"), &path, &own).await.expect(200);
    assert_eq!(
        world.ledger.get(&key("entities"), "default/events/own-bad").await.expect(200)["status"],
        "rejected"
    );

    for (credential, name) in world.credentials("peers").iter().zip(["peers", "oidc:corp:peers"]) {
        let body =
            json!({"transaction_id": name, "destination": "partner", "event": allowed(name)});
        world
            .ledger
            .post(credential, &format!("default/cross-chain?{WAIT}"), &body)
            .await
            .expect(200);
        world.ledger.get(&key("admin"), &format!("partner/events/{name}?{WAIT}")).await.expect(200);
        let receipt =
            world.ledger.get(&key("admin"), &format!("partner/events/{name}/receipt")).await;
        let there = &receipt.expect(200)["event"];
        let route = json!({"source": "default", "destination": "partner", "submitted_by": name, "organisation": "acme"});
        assert_eq!(
            (&there["submitted_by"], &there["cross_chain"]),
            (&json!("chain:default"), &route)
        );
    }
}

pub(super) async fn a_correction_needs_the_right_to_write_its_original(world: &World) {
    let path = format!("default/events?{WAIT}");
    let recall = event("ours-recall", "OURS-7", "recalled", OURS);
    world.ledger.post(&key("admin"), &path, &recall).await.expect(200);
    let correct = async |credential: &str, original: &str, query: &str| {
        let body = json!({"entity_id": "OURS-7", "event_type": "made", "corrects": original});
        let outcome =
            world.ledger.post(credential, &format!("{path}&{query}"), &body).await.expect(200);
        (outcome["status"].clone(), outcome["message"].to_string().replace(original, ""))
    };
    for query in ["dry_run=true", "dry_run=false"] {
        for credential in world.credentials("types") {
            assert_eq!(correct(&credential, "ours-recall", query).await.0, "rejected");
        }
        for credential in world.credentials("entities") {
            let hidden = correct(&credential, &format!("{THEIRS}-1"), query).await;
            assert_eq!(hidden.0, "rejected");
            assert_eq!(hidden, correct(&credential, "no-such-id", query).await);
        }
    }
    assert_eq!(correct(&key("entities"), "ours-recall", "").await.0, "committed");

    let listed = world.ledger.get(&key("entities"), "default/rejections").await.expect(200);
    let senders = listed["rejections"].as_array().unwrap().iter().map(|it| &it["submitted_by"]);
    assert_eq!(Vec::from_iter(senders), ["entities"; 3]);
}
