//! Checks what the answers to limited callers hold.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    super::ledger::{Answer, call},
    world::{OURS, THEIRS, VAULT, World, key},
};

/// Has the place of a marker in the names of things that do not exist.
const GHOST: &str = "zzghost";
/// The operations that must show our events to every caller who may read them all.
const SHOW_OURS: [&str; 7] = [
    "searchEvents",
    "followEvents",
    "traceEntity",
    "getEntity",
    "getReceipt",
    "getState",
    "listState",
];

/// What a request is about.
#[derive(Clone)]
struct Target {
    chain: String,
    entity: String,
    id: String,
    /// Whether the other company's marker or the vault's is in one of these names.
    is_hidden: bool,
}

fn target(chain: &str, entity: &str, id: &str) -> Target {
    let is_hidden = [chain, entity, id].iter().any(|it| it.starts_with("zz"));
    Target { chain: chain.into(), entity: entity.into(), id: id.into(), is_hidden }
}

/// Returns the requests to try for one operation: one with only its path, and one with each value
/// of each parameter that selects or reveals something.
fn requests(
    world: &World,
    template: &str,
    operation: &Value,
    target: &Target,
    block: u64,
) -> Vec<String> {
    let Target { chain, entity, id, .. } = target;
    let in_path = |part: &str| match part {
        "{chain}" => chain.clone(),
        "{entity_id}" | "{key}" => entity.clone(),
        "{erasure_id}" | "{event_id}" | "{transaction_id}" | "{tx_id}" => id.clone(),
        "{namespace}" => "events".into(),
        "{block}" => block.to_string(),
        _ if part.starts_with('{') => {
            panic!("give the parameter {part} of {template} a value here")
        }
        _ => part.into(),
    };
    let mut base = Vec::from_iter(template.split('/').map(in_path)).join("/") + "?";
    let mut variants = vec![String::new()];
    for parameter in operation["parameters"].as_array().into_iter().flatten() {
        let link = parameter["$ref"].as_str();
        let parameter = link.map_or(parameter, |link| world.document.pointer(&link[1..]).unwrap());
        let name = parameter["name"].as_str().unwrap();
        let values = match name {
            _ if parameter["in"] != "query" => continue,
            "follow" => {
                base += "follow=false&";
                continue;
            }
            "chain_name" if target.is_hidden => {
                base += &format!("chain_name={chain}&");
                continue;
            }
            "chain_name" => vec![json!(chain)],
            "id" => [entity.clone(), id.clone(), format!("{THEIRS}-1")].map(Value::from).into(),
            "entity_id" | "entity_prefix" | "prefix" => vec![json!(entity), json!(entity[..2])],
            "organisation" | "submitted_by" => vec![json!("rival")],
            "event_type" => vec![json!(THEIRS)],
            "status" => vec![json!("any")],
            _ if parameter["schema"]["type"] == "boolean" => vec![json!("true")],
            _ => parameter["schema"]["enum"].as_array().cloned().unwrap_or_default(),
        };
        variants.extend(values.iter().filter_map(|it| Some(format!("{name}={}", it.as_str()?))));
    }
    variants.iter().map(|variant| format!("{base}{variant}")).collect()
}

/// Returns an answer's text, followed by the decoded form of each string that is base64 or hex. An
/// error's message may repeat the names that the request had, so those are left out.
fn revealed(answer: &Answer, path: &str) -> String {
    let mut text = answer.text.clone();
    if answer.status >= 400 {
        let names = path.split(['/', '?', '&', '=']).filter(|it| it.starts_with("zz"));
        names.for_each(|name| text = text.replace(name, ""));
    }
    for word in answer.text.split('"') {
        let decoded = BASE64_STANDARD.decode(word).into_iter().chain(hex::decode(word));
        decoded.for_each(|bytes| text += &String::from_utf8_lossy(&bytes));
    }
    text
}

pub(super) async fn every_route_hides_what_is_beyond_the_limits(world: &World) {
    let ours = ["ours-1", "ours-bad", "ours-x", "mixed"].map(|id| target("default", "OURS-1", id));
    let theirs = ["1", "bad", "grouped", "x"].map(|it| format!("{THEIRS}-{it}"));
    let mut of_entities = Vec::from(theirs.map(|name| target("default", &name, &name)));
    of_entities.extend(ours.clone());
    let of_chains = [ours[0].clone(), target(VAULT, "OURS-1", "ours-1")];
    let outcome = world.ledger.get(&key("admin"), &format!("default/events/{THEIRS}-1")).await;
    let block = outcome.expect(200)["block"].as_u64().unwrap();

    for (kind, marker, targets) in [
        ("entities", THEIRS, &of_entities[..]),
        ("party", THEIRS, &of_entities),
        ("chains", VAULT, &of_chains),
    ] {
        // The ids of operations, and the requests that have been made.
        let (mut show_ours, mut have_secrets, mut tried) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for (method, template, operation) in world.operations(true) {
            let name = operation["operationId"].as_str().unwrap();
            let query = template.starts_with("/api/state/").then_some(world.query);
            let servers = Vec::from_iter([world.ledger.address].into_iter().chain(query));
            let paths =
                targets.iter().flat_map(|it| requests(world, template, operation, it, block));
            for path in paths.filter(|path| tried.insert(path.clone())) {
                for server in &servers {
                    let ask = async |credential: &str, path: &str| {
                        call(*server, credential, (method.clone(), path), &Value::Null).await
                    };
                    if !have_secrets.contains(name) {
                        let whole = ask(&key("admin"), &path).await;
                        have_secrets
                            .extend(revealed(&whole, &path).contains(marker).then_some(name));
                    }
                    for credential in world.credentials(kind) {
                        let answer = ask(&credential, &path).await;
                        let shown = revealed(&answer, &path);
                        assert!(
                            answer.status < 500 && !shown.contains(marker),
                            "{kind} {path}: {answer:?}"
                        );
                        show_ours.extend(shown.contains(OURS).then_some(name));
                        if path.contains(marker) {
                            let absent = ask(&credential, &path.replace(marker, GHOST)).await;
                            let expected = (absent.status, absent.text.replace(GHOST, marker));
                            assert_eq!((answer.status, answer.text), expected, "{kind} {path}");
                        }
                    }
                }
            }
        }
        assert!(SHOW_OURS.iter().all(|it| have_secrets.contains(it)), "{kind}: {have_secrets:?}");
        let expected =
            if kind == "party" { &["searchEvents", "getReceipt"][..] } else { &SHOW_OURS };
        assert!(expected.iter().all(|it| show_ours.contains(it)), "{kind}: {show_ours:?}");
    }
}

pub(super) async fn lists_and_counts_have_exactly_the_allowed_entities(world: &World) {
    let column = |rows: &Value, field: &str| {
        Vec::from_iter(
            rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap_or("-")),
        )
        .join(" ")
    };
    for credential in world.credentials("entities") {
        let get = async |path: &str| world.ledger.get(&credential, path).await;
        let found = get("default/events?status=any").await.expect(200);
        assert_eq!(column(&found["events"], "event_id"), "ours-1 ours-2 mixed ours-x");
        assert_eq!(get("default/summary").await.expect(200)["by_type"], json!({"made": 4}));
        assert_eq!(get("default/feed?follow=false").await.text.matches("event_id").count(), 4);
        let lineage = get("default/entities/OURS-1/lineage?direction=forward").await.expect(200);
        assert_eq!(column(&lineage["links"], "to"), "ALSO-1");
        get("default/events/mixed/receipt").await.refuses(403, "atomic group");
        for whole in ["default/stats", "default/blocks", "default/blocks/0", "default/backup/state"]
        {
            get(whole).await.refuses(403, "has entity_prefixes");
        }
        assert_eq!(get("/api/state/transactions/mixed").await.expect(200)["status"], "COMMITTED");

        let ids = [
            "THEIRS-grouped",
            "mixed",
            "THEIRS-grouped",
            "ours-1",
            "THEIRS-1",
            "THEIRS-bad",
            "ours-bad",
        ];
        let ids = json!({"event_ids": ids.map(|id| id.replace("THEIRS", THEIRS))});
        let outcomes = world.ledger.post(&credential, "default/outcomes", &ids).await.expect(200);
        assert_eq!(column(&outcomes["outcomes"], "event_id"), "- mixed - ours-1 - - -");

        for server in [world.ledger.address, world.query] {
            let get = async |path: String| {
                let path = format!("/api/state/namespaces{path}");
                call(server, &credential, (Method::GET, &path), &Value::Null).await
            };
            assert_eq!(get(String::new()).await.expect(200)["namespaces"], json!(["events"]));
            get("/_meta/keys".into()).await.refuses(403, "only the namespace 'events'");
            let hidden = hex::encode(format!("{THEIRS}-1"));
            get(format!("/events/keys/{hidden}?encoding=hex")).await.expect(403);
            for (parameters, expected) in [
                ("limit=1", "ALSO-1|OURS-1|OURS-2|OURS-3"),
                ("limit=2", "ALSO-1 OURS-1|OURS-2 OURS-3"),
                ("limit=2&prefix=O", "OURS-1 OURS-2|OURS-3"),
                ("prefix=OURS-2", "OURS-2"),
                ("prefix=z", ""),
            ] {
                let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
                while let Some(after) = cursor {
                    let page =
                        get(format!("/events/keys?{parameters}&cursor={after}")).await.expect(200);
                    pages.push(column(&page["rows"], "key"));
                    cursor = page["next_cursor"].as_str().map(Into::into);
                }
                assert_eq!(pages.join("|"), expected, "{parameters}");
            }
        }
    }
    for credential in world.credentials("elsewhere") {
        let chains = world.ledger.get(&credential, "/api/ledger/chains").await.expect(200);
        assert_eq!(column(&chains, "name"), "partner");
        let trace = world.ledger.get(&credential, "/api/ledger/entities/OURS-3/trace").await;
        assert_eq!(trace.expect(200)["chains"], json!(["partner"]));
        for (method, template, operation) in world.operations(true) {
            let paths =
                requests(world, template, operation, &target("default", "OURS-1", "ours-1"), 0);
            for path in paths.iter().filter(|path| path.starts_with("/api/state/")) {
                for server in [world.ledger.address, world.query] {
                    let answer =
                        call(server, &credential, (method.clone(), path), &Value::Null).await;
                    answer.refuses(403, "may not use the chain 'default'");
                }
            }
        }
    }
}

pub(super) async fn the_console_shows_only_the_allowed_part(world: &World) {
    for (kind, marker) in [("entities", THEIRS), ("chains", VAULT)] {
        let pages = [
            "",
            "/search",
            "/search.csv",
            "/entity?id=OURS-1",
            "/event?id=ours-1",
            "/event?id=mixed",
            "/block",
        ];
        for (credential, page) in
            world.credentials(kind).iter().flat_map(|it| pages.map(|page| (it, page)))
        {
            let answer = world.ledger.get(credential, &format!("/chains/default{page}")).await;
            let status = if (kind, page) == ("entities", "/block") { 403 } else { 200 };
            assert!(
                answer.status == status && !answer.text.contains(marker),
                "{kind} {page}: {answer:?}"
            );
        }
    }
    let home = world.ledger.get(&key("elsewhere"), "/").await;
    assert!(
        home.status == 200
            && home.text.contains("OURS-3")
            && !home.text.contains("/chains/default")
    );
    world.ledger.get(&key("elsewhere"), "/chains/default").await.expect(403);
}
