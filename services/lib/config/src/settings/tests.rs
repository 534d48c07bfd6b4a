//! Tests of how settings are loaded and merged, and of the errors for bad ones.

use std::any::type_name;

use super::*;
use crate::{
    CelRule, Coordinator, Endpoint, Interval, Ordering, Peer, Query, Server, Sidecar, TlsMode, Vc,
    Verifier,
};

fn from_yaml<T: Default + Serialize + DeserializeOwned>(
    yaml: &str,
) -> anyhow::Result<(T, Vec<String>)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    let service = type_name::<T>().rsplit("::").next().unwrap().to_lowercase();
    Ok(load(&service, &Sources { file: Some(file.path().into()), ..Sources::default() })?)
}

fn variables(all: &[(&str, &str)]) -> Sources {
    let environment = all.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Sources { environment, ..Sources::default() }
}

#[track_caller]
fn assert_refused<T>(loaded: Result<T, impl Into<anyhow::Error>>, words: &[&str]) {
    let error = format!("{:#}", loaded.err().expect("the settings should be refused").into());
    assert!(words.iter().all(|it| error.contains(it)), "{error:?} lacks one of {words:?}");
}

#[test]
fn fabric_xs_file_loads_with_one_warning_for_each_ignored_key() {
    let (config, ignored) = from_yaml::<Sidecar>(
        "server:\n  tls: &tls\n    mode: mtls\n    ca-cert-paths: [ca.pem]\n\
         committer: {endpoint: 'coordinator:9001', tls: *tls}\n\
         orderer: {identity: {bccsp: {Default: SW}}}\n\
         waiting-txs-limit: 20_000_000\nchannel-buffer-size: 100\nlogging: {logSpec: 'info:grpc=error'}\n",
    )
    .unwrap();
    assert_eq!(config.server.endpoint.port, 4001, "the rest of a section keeps its defaults");
    assert_eq!((config.committer.tls.mode, config.waiting_txs_limit), (TlsMode::Mtls, 20_000_000));
    assert_eq!(config.logging.log_spec, "info:grpc=error");
    assert_eq!(ignored, ["channel-buffer-size", "orderer.identity.bccsp.default"]);
}

#[test]
fn file_as_people_type_it_gives_the_same_settings() {
    let clean = "database:\n  endpoints: ['db:5432']\n  password: '007'\n  max-connections: 5\n";
    for typed in [
        "\u{feff}Database:\r\n  Endpoints: db:5432\r\n  password: 007\r\n  MAX_CONNECTIONS: '5'\r\nserver:\r\n",
        "database.endpoints: [db:5432]\ndatabase.password: 007\ndatabase.max-connections: 5",
    ] {
        assert_eq!(from_yaml::<Vc>(typed).unwrap(), from_yaml::<Vc>(clean).unwrap());
    }
    for empty in ["", "# nothing yet\n", "---\n"] {
        assert_eq!(from_yaml::<Vc>(empty).unwrap().0, Vc::default());
    }
}

#[test]
fn flags_beat_variables_which_beat_the_document() {
    let environment = [
        (
            "SC_COORDINATOR_YAML",
            "batch-deadline: 5s\nserver: {endpoint: ':1'}\nmonitoring: {endpoint: ':1'}",
        ),
        ("SC_COORDINATOR_SERVER_ENDPOINT", ":2"),
        ("SC_COORDINATOR_MONITORING_ENDPOINT", ":2"),
        ("SC_COORDINATOR_VALIDATOR_COMMITTER_ENDPOINTS", "a:1, b:2"),
        ("SC_COORDINATOR_STARTUP_TIMEOUT", "5m"),
        ("SC_VC_SERVER_ENDPOINT", "not ours"),
    ];
    let sources = Sources {
        file: None,
        environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
        flags: vec![("server.endpoint".into(), ":3".into())],
    };
    let (config, ignored) = load::<Coordinator>("coordinator", &sources).unwrap();
    assert_eq!(config.batch_deadline, Interval::seconds(5));
    assert_eq!((config.monitoring.endpoint.port, config.server.endpoint.port), (2, 3));
    assert_eq!(
        config.validator_committer.endpoints,
        [Endpoint::new("a", 1), Endpoint::new("b", 2)]
    );
    assert_eq!(ignored, ["startup-timeout"]);
}

#[test]
fn addresses_load_in_each_form_that_fabric_x_takes() {
    let clean = "server: {endpoint: ':1'}\nmonitoring: {endpoint: '127.0.0.1:2'}\n\
                 verifier: {endpoints: ['a:3', '[::1]:4']}";
    let expected = from_yaml::<Coordinator>(clean).unwrap();
    let parts = "server: ':1'\nmonitoring: {endpoint: {port: 2}}\n\
                 verifier: {endpoints: [{Host: a, Port: '3'}, {host: '::1', port: 4}]}";
    assert_eq!(from_yaml::<Coordinator>(parts).unwrap(), expected);

    let environment = [
        ("SC_ANY_SERVER", ":1"),
        ("SC_ANY_MONITORING_ENDPOINT_PORT", "2"),
        ("SC_ANY_VERIFIER_ENDPOINTS", "[a:3, [::1]:4]"),
    ];
    let environment = environment.map(|(name, value)| (name.into(), value.into())).into();
    assert_eq!(load("any", &Sources { environment, ..Sources::default() }).unwrap(), expected);
}

#[test]
fn bad_value_or_missing_security_names_its_key() {
    for (yaml, expected) in [
        ("waiting-txs-limit: lots", "waiting-txs-limit: \"lots\" is not a number"),
        ("waiting-txs-limit: -1", "waiting-txs-limit: invalid value"),
        ("server: {endpoint: nowhere}", "server.endpoint: \"nowhere\" is not host:port"),
        (
            "notification: {max-timeout: 5}",
            "notification.max-timeout: \"5\" is not a time with a unit",
        ),
        ("server: {tls: {mode: strong}}", "server.tls.mode: unknown variant"),
        ("server: {tls: {crl-path: x}}", "no setting server.tls.crl-path"),
        (
            "orderer: {identity: {bccsp: {Default: PKCS11}}}",
            "orderer.identity.bccsp.default asks for the provider PKCS11",
        ),
    ] {
        let error = format!("{:#}", from_yaml::<Sidecar>(yaml).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn listener_that_may_be_absent_is_set_like_any_other() {
    let expected = Query { rest: Some(Server::loopback(7080)), ..Query::default() };
    let given = |name: &str| (name.to_owned(), "127.0.0.1:7080".to_owned());
    for sources in [
        Sources { flags: vec![given("rest.endpoint")], ..Sources::default() },
        Sources { environment: [given("SC_QUERY_REST_ENDPOINT")].into(), ..Sources::default() },
    ] {
        assert_eq!(load("query", &sources).unwrap(), (expected.clone(), Vec::new()));
    }
    for yaml in ["rest: 127.0.0.1:7080", "REST: {Endpoint: {host: 127.0.0.1, port: 7080}}"] {
        assert_eq!(from_yaml::<Query>(yaml).unwrap().0, expected);
    }
    for yaml in ["", "rest:"] {
        assert_eq!(from_yaml::<Query>(yaml).unwrap().0.rest, None);
    }
    let error = from_yaml::<Query>("rest: {tls: {mode: mtls}}").unwrap_err();
    assert_eq!(error.to_string(), "rest.endpoint must say where to listen");
    let (query, _) = from_yaml::<Query>("subchain: 127.0.0.1:7002").unwrap();
    assert_eq!((query.subchain, query.rest), (Some(Server::loopback(7002)), None));
    assert_refused(from_yaml::<Query>("subchain: {tls: {mode: mtls}}"), &["subchain.endpoint"]);
}

#[test]
fn unknown_key_is_named_with_its_source_and_the_nearest_known_one() {
    for (yaml, key, nearest) in [
        (
            "certification: {signatures-required: true}",
            "certification.signatures-required",
            "certification.signature-required",
        ),
        ("certification: {rule: [{expression: x}]}", "certification.rule", "certification.rules"),
        ("api-key-path: keys.json", "api-key-path", "api-keys-path"),
        ("api-key-path:", "api-key-path", "api-keys-path"),
        ("certificaton: {signature-required: true}", "certificaton", "certification"),
        ("signature-required: true", "signature-required", "certification.signature-required"),
        (
            "certification: {rules: [{expression: x}, {expresion: y}]}",
            "certification.rules.1.expresion",
            "certification.rules.1.expression",
        ),
    ] {
        let words = [&format!("no setting {key} (in the file "), &format!("key is {nearest}")[..]];
        assert_refused(from_yaml::<Ordering>(yaml), &words);
    }

    let flags = vec![("api-key-path".into(), "x".into())];
    for (sources, words) in [
        (Sources { flags, ..Sources::default() }, ["api-key-path (given with --set)", "api-keys"]),
        (
            variables(&[("SC_ORDERING_API_KEY_PATH", "x")]),
            ["SC_ORDERING_API_KEY_PATH (an environment variable)", "SC_ORDERING_API_KEYS_PATH"],
        ),
        (
            variables(&[("SC_ORDERING_YAML", "cross-chain: {peers: [{chian: a}]}")]),
            ["peers.0.chian (in the variable SC_ORDERING_YAML)", "cross-chain.peers.0.chain"],
        ),
    ] {
        assert_refused(load::<Ordering>("ordering", &sources), &words);
    }
    assert_refused(from_yaml::<Vc>("databse: {}\nlogs: {}"), &["databse", "logs"]);
}

#[test]
fn nothing_in_a_document_is_dropped() {
    let twice = "certification.rules: [{expression: a}]\ncertification: {Rules: [{expression: b}]}";
    assert_refused(from_yaml::<Ordering>(twice), &["certification.Rules is set twice"]);
    assert_refused(from_yaml::<Ordering>("chain: a\n---\napi-keys-path: keys.json"), &["document"]);
    let limit = "rest: {rate-limit: {requests-per-second: 5}}";
    assert_refused(from_yaml::<Ordering>(limit), &["rest.rate-limit would limit nothing"]);
    let misplaced = "startup-timeout: {server: {tls: {mode: mtls}}}";
    assert_refused(from_yaml::<Vc>(misplaced), &["startup-timeout takes one value"]);
}

#[test]
fn only_the_service_that_has_a_fabric_x_key_ignores_it() {
    let yaml = "batch-size-cutoff: 50\nserver: {keep-alive: {enforcement-policy: {min-time: 60s}}}";
    let ignored = ["batch-size-cutoff", "server.keep-alive.enforcement-policy.min-time"];
    assert_eq!(from_yaml(yaml).unwrap(), (Verifier::default(), ignored.map(String::from).into()));
    assert_refused(from_yaml::<Vc>(yaml), &["no setting batch-size-cutoff"]);
    assert_refused(from_yaml::<Ordering>("startup-timeout: 5m"), &["no setting startup-timeout"]);
    let misspelt = "server: {keep-alive: {enforcement-policy: {min-tme: 60s}}}";
    assert_refused(from_yaml::<Verifier>(misspelt), &["enforcement-policy.min-time"]);
}

#[test]
fn variables_that_kubernetes_makes_for_services_are_no_settings() {
    let links = variables(&[
        ("SC_VC_SERVICE_HOST", "10.0.0.11"),
        ("SC_VC_SERVICE_PORT", "6001"),
        ("SC_VC_SERVICE_PORT_GRPC", "6001"),
        ("SC_VC_PORT", "tcp://10.0.0.11:6001"),
        ("SC_VC_PORT_6001_TCP", "tcp://10.0.0.11:6001"),
        ("SC_VC_PORT_6001_TCP_PROTO", "tcp"),
        ("SC_VC_PORT_6001_TCP_PORT", "6001"),
        ("SC_VC_PORT_6001_TCP_ADDR", "10.0.0.11"),
        ("SC_VC_DATABASE_SERVICE_HOST", "fd00::12"),
        ("SC_VC_DATABASE_PORT", "tcp://[fd00::12]:5432"),
        ("SC_VC_SERVER_ENDPOINT_PORT", "udp://10.0.0.13:53"),
    ]);
    assert_eq!(load("vc", &links).unwrap(), (Vc::default(), Vec::new()));
    let by_hand = variables(&[("SC_VC_DATABASE_PORT", "5432")]);
    assert_refused(load::<Vc>("vc", &by_hand), &["no setting SC_VC_DATABASE_PORT"]);
}

/// The operator writes its configuration files by serialising these types.
#[test]
fn every_key_that_the_types_write_is_known() {
    fn round_trip<T: Default + Serialize + DeserializeOwned>(config: T) {
        let written = serde_json::to_string(&config).unwrap();
        let (read, ignored) = from_yaml::<T>(&written).unwrap();
        assert_eq!((serde_json::to_string(&read).unwrap(), ignored), (written, Vec::new()));
    }
    let mut ordering = Ordering::default();
    ordering.certification.rules.push(CelRule::default());
    ordering.cross_chain.peers.push(Peer::default());
    round_trip(ordering);
    round_trip(Sidecar::default());
    round_trip(Coordinator::default());
    round_trip(Verifier::default());
    round_trip(Vc::default());
    round_trip(Query { rest: Some(Server::loopback(7080)), ..Query::default() });
}

#[test]
fn only_a_given_mode_of_none_asks_for_a_listener_that_trusts_everybody() {
    for (server, expected) in [
        ("{endpoint: ':1'}", false),
        ("{tls: {mode: ''}}", false),
        ("{tls: {mode: tls}}", false),
        ("{tls: {mode: none}}", true),
        ("{clients: {unauthenticated: true}}", true),
        ("{tls: {mode: none}, clients: {unauthenticated: false}}", false),
    ] {
        let (config, _) = from_yaml::<Vc>(&format!("server: {server}")).unwrap();
        assert_eq!(config.server.clients.unauthenticated, expected, "{server}");
    }
}

#[test]
fn a_grants_limit_without_a_value_is_refused_and_an_empty_one_is_kept() {
    let load = |limit: &str| {
        let grant = format!("  - grants:\n    - permissions: [read]\n      {limit}\n");
        from_yaml::<Ordering>(&format!("openid:\n  issuers:\n{grant}")).map(|it| it.0)
    };
    assert_refused(load("entity-prefixes:"), &["entity-prefixes", "the limit has no value"]);
    let config = load("entity-prefixes: []").unwrap();
    let (read, _) = from_yaml::<Ordering>(&serde_json::to_string(&config).unwrap()).unwrap();
    let grant = &read.openid.issuers[0].grants[0];
    assert_eq!((&grant.entity_prefixes, &grant.chains), (&Some(Vec::new()), &None));
}
