//! The decisions on scopes and limits, and the grants that a key file gives.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::RequestPartsExt;
use futures_util::FutureExt;
use http::{HeaderMap, Request};
use selvage_config::RateLimit;
use serde_json::{Value, json};

use super::{
    key_file::{KeyFile, NewKey},
    *,
};

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn parse(file: &Value) -> Result<KeyFile, String> {
    KeyFile::parse(file.to_string().as_bytes()).map_err(|error| error.to_string())
}

/// Returns the holder of a key whose entry has `fields`. By default its scope is `events`.
fn holder(mut fields: Value) -> Result<Arc<Caller>, String> {
    for (name, default) in [("user_id", json!("erp")), ("permissions", json!(["events"]))] {
        fields.as_object_mut().unwrap().entry(name).or_insert(default);
    }
    Ok(parse(&json!({KEY: fields}))?.remove(0).caller)
}

/// Returns what a handler extracts from a request of `caller`.
fn access(caller: Arc<Caller>) -> Access {
    let (mut head, ()) = Request::builder().extension(caller).body(()).unwrap().into_parts();
    head.extract::<Access>().now_or_never().unwrap().unwrap()
}

/// Returns the message of a 403, or `allowed`.
fn verdict(decision: Result<(), Error>) -> String {
    let Err(error) = decision else { return "allowed".into() };
    assert_eq!(error.status(), StatusCode::FORBIDDEN);
    error.body()["message"].as_str().unwrap().into()
}

#[test]
fn a_route_needs_one_of_its_scopes_and_only_readers_see_other_parties() {
    for (scope, is_admitted, reads_all) in [
        (Scope::Events, true, false),
        (Scope::Read, true, true),
        (Scope::Chains, true, true),
        (Scope::All, true, true),
        (Scope::Admin, false, false),
    ] {
        let grants = Grants::new(vec![Scope::Proofs, scope], Limits::default()).unwrap();
        assert_eq!(grants.scopes(), [Scope::Proofs, scope]);
        let denial = grants.check_route((PARTIES, Bound::Handler), None, true).err();
        let expected = (!is_admitted).then_some("lacks the scope 'events' or 'chains' or 'read'");
        assert_eq!(denial.map(|it| it.to_string()).as_deref(), expected, "{scope}");
        assert_eq!(grants.reads_all_parties(), reads_all, "{scope}");
    }
}

#[test]
fn each_limit_allows_what_it_lists_and_a_refusal_names_it() {
    let limits = json!({
        "chains": ["a"], "entity_prefixes": ["E-", "F-"], "event_types": ["made"],
        "event_id_prefixes": ["i-", "j-"], "peers": ["*"],
    });
    let access = access(holder(limits.clone()).unwrap());
    assert_eq!(json!(access.grants().limits()), limits);
    assert_eq!((access.name(), access.grants().id_prefix()), ("erp", "i-"));
    let verdicts = |access: &Access, [chain, entity, kind, id]: [&str; 4]| {
        let id = access.check(|grants| grants.check_event_id(id));
        [access.check_chain(chain), access.check_entity(entity), access.check_event_type(kind), id]
            .map(verdict)
    };
    assert_eq!(verdicts(&access, ["a", "F-1", "made", "j-1"]), ["allowed"; 4]);
    let beyond = ["ab", "xE-", "made2", "i"];
    let expected = [
        "use the chain 'ab'",
        "use the entity 'xE-': its entity_prefixes are ['E-', 'F-']",
        "write the event type 'made2': its event_types are ['made']",
        "use the event id 'i': its event_id_prefixes are ['i-', 'j-']",
    ];
    assert_eq!(verdicts(&access, beyond), expected.map(|it| format!("The API key may not {it}")));
    assert_eq!(verdicts(&Access::default(), beyond), ["allowed"; 4]);
}

#[test]
fn a_star_stands_for_every_chain() {
    let caller = holder(json!({"chains": ["*"]})).unwrap();
    for chain in [Some("any"), None] {
        assert_eq!(caller.grants.check_route((PARTIES, Bound::Chain), chain, false), Ok(()));
    }
}

#[test]
fn a_query_service_gets_the_limit_on_entities_and_refuses_a_damaged_one() {
    for (name, credential) in [("erp", "API key"), ("oidc:idp:ann", "token")] {
        let grants = Arc::clone(&holder(json!({"entity_prefixes": ["E-"]})).unwrap().grants);
        let sender = access(Arc::new(Caller { grants, ..Caller::unlimited(name, None) }));
        let (header, value) = sender.to_relay_header().unwrap();
        let read = |value: &str| {
            let pair = (header.parse().unwrap(), value.parse().unwrap());
            Access::from_relay_header(&HeaderMap::from_iter([pair]))
        };
        let relayed = read(&value).unwrap();
        assert_eq!(relayed.grants().scopes(), [Scope::Read]);
        assert_eq!(verdict(relayed.check_entity("E-1")), "allowed");
        assert!(verdict(relayed.check_entity("F-1")).starts_with(&format!("The {credential} may")));
        assert_eq!(read(&value[1..]).unwrap_err().status(), StatusCode::BAD_REQUEST);
    }
    assert_eq!(access(holder(json!({})).unwrap()).to_relay_header(), None);
}

#[test]
fn an_entry_gives_its_holder_a_party_a_rate_and_an_expiry() {
    let rate_limit = json!({"requests_per_second": 5, "burst": 9});
    let caller = holder(json!({"organisation": "acme", "rate_limit": rate_limit})).unwrap();
    assert_eq!(caller.organisation.as_deref(), Some("acme"));
    assert_eq!(caller.rate_limit, Some(RateLimit { requests_per_second: 5, burst: 9 }));
    assert!(!caller.has_expired());
    assert_eq!(holder(json!({"organisation": " "})).unwrap().organisation, None);
    for (expires_at, seconds, has_expired) in
        [(json!("1970-01-01T01:01:00+01:00"), 60, true), (json!(9e10), 90_000_000_000, false)]
    {
        let caller = holder(json!({"expires_at": expires_at})).unwrap();
        assert_eq!(caller.expires_at, Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)));
        assert_eq!(caller.has_expired(), has_expired);
    }
}

#[test]
fn an_entry_that_could_grant_more_than_was_meant_is_refused() {
    assert!(holder(json!({"chains": ["a".repeat(64), "B_1-"]})).is_ok());
    for (fields, words) in [
        (json!({"entity_prefix": ["E-"]}), "unknown field `entity_prefix`"),
        (json!({"entity_prefixes": [""]}), "entity_prefixes: an item is empty"),
        (json!({"event_types": ["a\n"]}), "event_types: an item is empty"),
        (json!({"chains": ["a*"]}), "chains: \"a*\" is neither"),
        (json!({"peers": ["a".repeat(65)]}), "peers: \"aaa"),
        (json!({"expires_at": 1.8e12}), "not milliseconds"),
        (json!({"user_id": " "}), "user_id is blank"),
        (json!({"user_id": "oidc:idp:ann"}), "may not start with oidc:"),
    ] {
        let error = holder(fields).unwrap_err();
        assert!(error.contains(words) && !error.contains(KEY), "{error}");
    }
    let twice = format!(r#"{{"{KEY}": {{"user_id": "a", "permissions": [], "user_id": "b"}}}}"#);
    let error = KeyFile::parse(twice.as_bytes()).err().unwrap().to_string();
    assert!(error.ends_with("the field user_id appears twice"), "{error}");
}

#[test]
fn a_key_is_found_by_its_text_or_its_hash_and_may_be_listed_once() {
    let entry = json!({"user_id": "erp", "permissions": []});
    let hash = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(KEY));
    let hashed = format!("sha256:{hash}");
    for (name, is_hashed) in [(KEY, false), (&hashed, true)] {
        let file = parse(&json!({name: entry})).unwrap();
        let [key] = file.keys() else { panic!("the file has one key") };
        assert_eq!((key.is_hashed, &*key.id()), (is_hashed, &hash[..12]));
        assert!(key.is_for(KEY) && !key.is_for(&hashed));
    }
    for (file, words) in [
        (json!({KEY: entry, &hashed: entry}), "an earlier entry has the same key"),
        (json!({&KEY[1..]: entry}), "at least 32 characters, not 31"),
        (json!({format!("{KEY} "): entry}), "without spaces"),
        (json!({&hashed[..69]: entry}), "the 64 hex digits"),
    ] {
        let error = parse(&file).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_new_key_is_stored_as_a_hash_with_its_limits_and_beside_the_others() {
    let mut file = parse(&json!({KEY: {"user_id": "old", "permissions": []}})).unwrap();
    let entry = NewKey {
        user_id: "new".into(),
        organisation: None,
        permissions: vec![Scope::Read],
        limits: Limits { chains: Some(Vec::new()), ..Limits::default() },
        rate_limit: None,
        expires_at: None,
        created_at: "2030-01-01T00:00:00Z".into(),
    };
    let (key, added) = file.add([7; 32], &entry).unwrap();
    assert!(added.is_for(&key));
    let text = file.to_text();
    let file = KeyFile::parse(text.as_bytes()).unwrap();
    let [old, new] = file.keys() else { panic!("{text}") };
    assert!(old.is_for(KEY) && new.is_for(&key) && !text.contains(&key));
    assert_eq!(*new.caller.grants, Grants::new(entry.permissions, entry.limits).unwrap());
}
