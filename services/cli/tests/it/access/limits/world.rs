//! The shared ledger: its keys and tokens, and the events that it holds.

use std::fs;

use reqwest::Method;
use selvage_config::Tls;
use selvage_testkit::{Postgres, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::{
    issuer::Issuer,
    ledger::{Ledger, call},
};
use crate::service::{HTTP, Service, free_address};

/// Marks the names and the content of the other company's events. They are on the chain `default`.
pub(super) const THEIRS: &str = "zzrival";
/// Marks the name and the content of a chain that only the administrator may use.
pub(super) const VAULT: &str = "zzvault";
/// Marks the content of our events.
pub(super) const OURS: &str = "zzours";

pub(super) struct World {
    pub ledger: Ledger,
    /// The address of the JSON port of the query service of the chain `default`.
    pub query: std::net::SocketAddr,
    pub document: Value,
    issuer: Issuer,
    _query: Service,
    _root: TempDir,
}

/// Each kind of caller, with the fields of its key. Those with limits have every scope, so that
/// only the limits can stop them.
fn kinds() -> Value {
    let mut kinds = json!({
        "admin": {"permissions": ["all"]},
        "rival": {"permissions": ["all"], "organisation": "rival"},
        "chains": {"permissions": ["all"], "chains": ["default", "partner"]},
        "elsewhere": {"permissions": ["all"], "chains": ["partner"]},
        "entities": {"permissions": ["all"], "entity_prefixes": ["OURS-", "ALSO-"]},
        "types": {"permissions": ["all"], "event_types": ["made"]},
        "ids": {"permissions": ["all"], "event_id_prefixes": ["ours-"]},
        "peers": {"permissions": ["events"], "peers": ["partner"]},
        "party": {"permissions": ["events"]},
        "read": {"permissions": ["read"]},
        "backup": {"permissions": ["backup"]},
    });
    for fields in kinds.as_object_mut().unwrap().values_mut() {
        fields.as_object_mut().unwrap().entry("organisation").or_insert("acme".into());
    }
    kinds
}

pub(super) fn key(kind: &str) -> String {
    format!("{kind:-<32}")
}

pub(super) fn event(id: &str, entity: &str, kind: &str, mark: &str) -> Value {
    json!({"event_id": id, "entity_id": entity, "event_type": kind, "details": {"mark": mark}})
}

fn with(mut event: Value, field: &str, value: Value) -> Value {
    event[field] = value;
    event
}

impl World {
    pub(super) async fn start() -> Self {
        let (root, issuer) = (tempfile::tempdir().unwrap(), Issuer::start(Tls::default()).await);
        let (mut keys, mut grants) = (json!({}), Vec::new());
        for (kind, fields) in kinds().as_object().unwrap() {
            keys[key(kind)] = with(fields.clone(), "user_id", json!(kind));
            let fields = fields.as_object().unwrap().iter();
            let fields = fields.map(|(name, value)| (name.replace('_', "-"), value.clone()));
            grants.push(with(fields.collect(), "claims", json!({"sub": kind})));
        }
        let path = root.path().join("keys.json");
        fs::write(&path, keys.to_string()).unwrap();
        let openid = json!({"issuers": [issuer.settings("corp", grants.into())]});
        let rule = json!({"expression": "event.event_type != 'bad'", "message": "it is bad"});
        let settings = json!({
            "api-keys-path": path,
            "openid": openid,
            "certification": {"rules": [rule]},
            "anchor": {"interval": "1h"},
        });
        let database = Postgres::shared().database().await;
        let ledger = Ledger::start(root.path(), &settings, &format!("--database {database}")).await;
        let query = free_address();
        let settings = json!({
            "rest": {"endpoint": query},
            "api-keys-path": path,
            "openid": openid,
            "database": {"url": database},
        });
        let _query = Service::start(root.path(), "query", free_address(), settings);
        let document = ledger.get("", "/openapi.json").await.expect(200);
        let world = Self { ledger, query, document, issuer, _query, _root: root };
        world.fill().await;
        eventually("the query service", async || {
            HTTP.get(format!("http://{query}/health")).send().await.ok()
        })
        .await;
        let target = (Method::GET, "/api/state/namespaces/events/keys/OURS-1");
        call(query, &key("admin"), target, &Value::Null).await.expect(200);
        world
    }

    /// Returns the key and the token of a kind of caller.
    pub(super) fn credentials(&self, kind: &str) -> [String; 2] {
        [key(kind), self.issuer.token(kind)]
    }

    /// Lists the path and the description of each operation that needs a key.
    pub(super) fn operations(&self, is_get: bool) -> Vec<(Method, &str, &Value)> {
        let paths = self.document["paths"].as_object().unwrap().iter();
        let all = paths.flat_map(|(path, item)| {
            item.as_object().unwrap().iter().map(move |(method, operation)| {
                (method.to_uppercase().parse::<Method>().unwrap(), path.as_str(), operation)
            })
        });
        all.filter(|it| it.2["security"].is_array() && (it.0 == Method::GET) == is_get).collect()
    }

    async fn fill(&self) {
        for chain in ["partner", VAULT] {
            self.ledger
                .post(&key("admin"), &format!("{chain}/create"), &Value::Null)
                .await
                .expect(201);
        }
        let ours = |id, entity| event(id, entity, "made", OURS);
        let theirs = |id: &str, kind| {
            event(&format!("{THEIRS}-{id}"), &format!("{THEIRS}-{id}"), kind, THEIRS)
        };
        let crossing = |event: Value, to| json!({"transaction_id": event["event_id"], "destination": to, "event": event});
        let (single, group) = ("default/events?", "default/events/bulk?atomic=true&");
        let in_vault = format!("{VAULT}/cross-chain?");
        for (sender, route, body, status) in [
            ("admin", single, ours("ours-1", "OURS-1"), "committed"),
            ("rival", single, with(theirs("1", THEIRS), "inputs", json!(["OURS-1"])), "committed"),
            ("rival", single, theirs("bad", "bad"), "rejected"),
            ("admin", single, event("ours-bad", "OURS-1", "bad", OURS), "rejected"),
            (
                "admin",
                single,
                with(ours("ours-2", "ALSO-1"), "inputs", json!(["OURS-1"])),
                "committed",
            ),
            (
                "rival",
                group,
                json!([event("mixed", "OURS-2", "made", "-"), theirs("grouped", THEIRS)]),
                "committed",
            ),
            (
                "admin",
                "default/cross-chain?",
                crossing(ours("ours-x", "OURS-3"), "partner"),
                "committed",
            ),
            (
                "rival",
                "default/cross-chain?",
                crossing(theirs("x", THEIRS), "partner"),
                "committed",
            ),
            (
                "admin",
                &in_vault,
                crossing(event("ours-1", "OURS-1", VAULT, VAULT), "main_chain"),
                "committed",
            ),
        ] {
            let path = format!("{route}wait=committed&timeout=120");
            let answer = self.ledger.post(&key(sender), &path, &body).await.expect(200);
            assert_eq!(
                answer.get("results").map_or(&answer, |it| &it[0])["status"],
                status,
                "{answer}"
            );
        }
        for id in ["ours-x".into(), format!("{THEIRS}-x")] {
            let path = format!("partner/events/{id}?wait=committed&timeout=120");
            self.ledger.get(&key("admin"), &path).await.expect(200);
        }
    }
}
