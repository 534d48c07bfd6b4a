//! Tests the settings and files that a SubChain's spec gives its ordering pods.

use selvage_config::{Ordering, settings::Sources};
use selvage_tlog::VerifierKey;
use serde_json::{Value, json};

use super::{chain, example, find, settings, try_chain};
use crate::{kind::Kind, object::Manifest, subchain};

#[test]
fn a_rule_reaches_its_pods_as_the_text_that_it_was() {
    let text = "a: \"b\"\n- $(HOME) {{x}} \\ # é";
    let manifests =
        chain("c", json!({"certification": {"rules": [{"expression": text, "message": text}]}}));
    let file = manifests.iter().find_map(|it| it.body["data"]["config.yaml"].as_str()).unwrap();
    let rule =
        &serde_saphyr::from_str::<selvage_config::Ordering>(file).unwrap().certification.rules[0];
    assert_eq!([&rule.expression, &rule.message], [text; 2]);
}

#[test]
fn a_rule_or_key_that_would_stop_a_pod_is_named_by_its_field() {
    let check = |spec| subchain::build::check_certification(&serde_json::from_value(spec).unwrap());
    let rule = |expression| json!({"rules": [{"expression": expression, "message": "no"}]});
    assert_eq!(check(rule("event.details.weight > 0")), Ok(()));
    for (spec, field) in [
        (rule("event.details.weight >"), "spec.certification.rules[0]"),
        (rule("evnt.details.weight > 0"), "spec.certification.rules[0]"),
        (json!({"trustedSigners": ["00".repeat(40)]}), "spec.certification.trustedSigners[0]"),
    ] {
        let message = check(spec).unwrap_err().message;
        assert!(message.starts_with(field), "{message}");
    }
}

#[test]
fn a_linked_chain_gets_no_key_of_its_peer_and_waits_for_no_other_chain() {
    let manifests = chain("c", json!({"anchor": {"name": "main"}, "peers": [{"name": "d"}]}));
    let file = manifests.iter().find_map(|it| it.body["data"]["config.yaml"].as_str()).unwrap();
    let settings: selvage_config::Ordering = serde_json::from_str(file).unwrap();
    assert_eq!(settings.anchor.url.unwrap(), "https://main-ordering.ledger.svc:2661");
    assert_eq!(
        settings.cross_chain.peers[0].endpoints[0].to_string(),
        "d-ordering.ledger.svc:7050"
    );

    let pod = &find(&manifests, Kind::StatefulSet).unwrap()["spec"]["template"]["spec"];
    let links = pod["volumes"].as_array().unwrap().iter().find(|it| it["name"] == "links").unwrap();
    let optional = |name, key, path| json!({"secret": {"name": name, "items": [{"key": key, "path": path}], "optional": true}});
    assert_eq!(
        links["projected"]["sources"],
        json!([
            optional("main-api-keys", "anchor-key", "key"),
            optional("d-public-keys", "orderer.crt", "peer-d.crt"),
            optional("d-public-keys", "genesis.block", "peer-d.block")
        ])
    );
}

/// Loads the settings of the chain `c` as its pods do, which refuse any unknown key.
fn load(manifests: &[Manifest], name: &str) -> Ordering {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings(manifests, name).to_string()).unwrap();
    let sources = Sources { file: Some(file.path().into()), ..Sources::default() };
    selvage_config::settings::load("ordering", &sources).unwrap().0
}

/// Returns the sources of one of the ordering pods' mounts, or null if they do not have it.
fn mounted(manifests: &[Manifest], name: &str) -> Value {
    let pod = &find(manifests, Kind::StatefulSet).unwrap()["spec"]["template"]["spec"];
    let volume = pod["volumes"].as_array().unwrap().iter().find(|it| it["name"] == name);
    volume.map_or(Value::Null, |volume| volume["projected"]["sources"].clone())
}

fn entry(secret: &str, key: &str, path: &str) -> Value {
    json!({"secret": {"name": secret, "items": [{"key": key, "path": path}]}})
}

fn witness(name: &str, byte: u8) -> Value {
    json!({"url": "https://w.example.com", "key": VerifierKey::of_log(name, [byte; 32]).to_string()})
}

#[test]
fn a_service_account_gets_its_own_grant_for_this_chains_audience_only() {
    let accounts = json!([
        {"name": "erp", "permissions": ["events", "read"], "entityPrefixes": [], "peers": ["*"]},
        {"name": "erp", "namespace": "shop", "permissions": ["read"], "rateLimit": {"requestsPerSecond": 5}},
    ]);
    let manifests = chain("c", json!({"access": {"serviceAccounts": accounts}}));
    let [issuer] = &load(&manifests, "c-ordering").openid.issuers[..] else { panic!() };
    assert_eq!((&*issuer.url, &*issuer.audiences[0]), ("https://cluster", "c-ordering.ledger.svc"));
    let [own, shop] = &issuer.grants[..] else { panic!() };
    assert_eq!(json!(own.claims), json!({"sub": "system:serviceaccount:ledger:erp"}));
    assert_eq!(json!(shop.claims), json!({"sub": "system:serviceaccount:shop:erp"}));
    assert_eq!(own.permissions, ["events", "read"]);
    assert_eq!((&own.entity_prefixes, &shop.entity_prefixes), (&Some(Vec::new()), &None));
    assert_eq!(shop.rate_limit.requests_per_second, 5);
    let token = json!({"serviceAccountToken": {"path": "token"}});
    assert_eq!(
        mounted(&manifests, "access"),
        json!([{"configMap": {"name": "kube-root-ca.crt"}}, token])
    );
}

#[test]
fn a_provider_gets_its_files_and_gives_the_pods_no_kubernetes_token() {
    let manifests = chain(
        "c",
        json!({"access": {"issuers": [{
            "name": "corp",
            "url": "https://login.example.com",
            "caSecretRef": {"name": "corp"},
            "grants": [{"claims": {"https://a.example/Role": ["QA"]}, "permissions": ["read"]}],
            "console": {
                "clientID": "console",
                "clientSecretRef": {"name": "corp"},
                "redirectURL": "https://ledger.example.com/sign-in/callback",
            },
        }]}}),
    );
    let issuer = load(&manifests, "c-ordering").openid.issuers.remove(0);
    assert_eq!(json!(issuer.grants[0].claims), json!({"https://a.example/Role": ["QA"]}));
    let paths = json!([issuer.ca_cert_paths[0], issuer.console.unwrap().client_secret_path]);
    let files = ["issuer-corp.ca.crt", "issuer-corp.secret"];
    assert_eq!(paths, json!(files.map(|file| format!("/etc/selvage/access/{file}"))));
    let expected = json!([entry("corp", "ca.crt", files[0]), entry("corp", "secret", files[1])]);
    assert_eq!(mounted(&manifests, "access"), expected);
}

#[test]
fn witnesses_reach_the_pods_whose_egress_stays_open() {
    let mut private = witness("b", 2);
    private["caSecretRef"] = json!({"name": "b"});
    let manifests = chain(
        "c",
        json!({
            "witnesses": [witness("a", 1), private],
            "witnessThreshold": 1,
            "witnessInterval": "5s",
            "console": {"jaegerURL": "https://jaeger.example.com"},
        }),
    );
    let loaded = load(&manifests, "c-ordering");
    assert_eq!((loaded.witness_threshold, loaded.witness_interval.0.as_secs()), (1, 5));
    let cas = Vec::from_iter(loaded.witnesses.iter().map(|it| &it.tls.ca_cert_paths));
    assert_eq!(json!(cas), json!([[], ["/etc/selvage/witnesses/1-ca.crt"]]));
    assert_eq!(mounted(&manifests, "witnesses"), json!([entry("b", "ca.crt", "1-ca.crt")]));
    assert_eq!(loaded.console.jaeger_url.unwrap(), "https://jaeger.example.com");
    let policy = find(&manifests, Kind::NetworkPolicy).unwrap();
    assert_eq!(policy["spec"]["policyTypes"], json!(["Ingress"]));
}

#[test]
fn the_shared_example_gives_settings_that_a_pod_accepts() {
    let loaded = load(&example("shared"), "orders-ordering");
    assert_eq!((loaded.openid.issuers.len(), loaded.witnesses.len()), (2, 1));
}

#[test]
fn a_setting_that_would_stop_a_pod_is_named_by_its_field() {
    let account = json!({"name": "erp", "permissions": ["read"]});
    let system = json!({"name": "erp", "permissions": ["read"], "eventIdPrefixes": ["SYSTEM:"]});
    let issuer = |name: &str, url: &str| {
        let grants = json!([{"claims": {"sub": ["a"]}, "permissions": ["read"]}]);
        json!({"name": name, "url": url, "audiences": ["a"], "grants": grants})
    };
    let same_url = [issuer("a", "https://a"), issuer("b", "https://a")];
    for (spec, expected) in [
        (
            json!({"access": {"serviceAccounts": [account, account]}}),
            "access.serviceAccounts lists ledger/erp twice",
        ),
        (
            json!({"access": {"serviceAccounts": [system]}}),
            "access.serviceAccounts: grants.0: event_id",
        ),
        (
            json!({"access": {"issuers": [issuer("a", "http://a")]}}),
            "access.issuers[0]: url should be an https",
        ),
        (json!({"access": {"issuers": same_url}}), "access.issuers[1]: an earlier issuer"),
        (
            json!({"witnesses": [{"url": "https://w", "key": "w"}]}),
            "witnesses[0].key: a verifier key",
        ),
        (
            json!({"witnesses": [{"url": "https://w:x", "key": "w"}]}),
            "witnesses[0].url: invalid port",
        ),
        (
            json!({"witnesses": [witness("a", 1), witness("b", 1)]}),
            "witnesses: the witness b has the same",
        ),
        (json!({"witnessThreshold": 1}), "witnesses: the threshold is 1"),
        (json!({"console": {"jaegerURL": "http://a<b"}}), "console.jaegerURL: "),
    ] {
        let message = try_chain("c", spec).unwrap_err().message;
        assert!(message.starts_with(&format!("spec.{expected}")), "{message}");
    }
}
