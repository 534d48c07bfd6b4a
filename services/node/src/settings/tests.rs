use selvage_config::{Coordinator, Endpoint, Interval, Query, Server, Sidecar, TlsMode, Vc};

use super::*;

fn from_yaml<T: Default + Serialize + DeserializeOwned>(
    yaml: &str,
) -> anyhow::Result<(T, Vec<String>)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    load("any", &Sources { file: Some(file.path().into()), ..Sources::default() })
}

#[test]
fn fabric_xs_file_loads_with_one_warning_for_each_idle_key() {
    let (config, idle) = from_yaml::<Sidecar>(
        "server:\n  tls: &tls\n    mode: mtls\n    ca-cert-paths: [ca.pem]\n\
         committer: {endpoint: 'coordinator:9001', tls: *tls}\n\
         orderer: {identity: {bccsp: {Default: SW}}}\n\
         waiting-txs-limit: 20_000_000\nchannel-buffer-size: 100\nlogging: {logSpec: 'info:grpc=error'}\n",
    )
    .unwrap();
    assert_eq!(config.server.endpoint.port, 4001, "the rest of a section keeps its defaults");
    assert_eq!((config.committer.tls.mode, config.waiting_txs_limit), (TlsMode::Mtls, 20_000_000));
    assert_eq!(config.logging.log_spec, "info:grpc=error");
    assert_eq!(idle, ["channel-buffer-size", "orderer.identity.bccsp"]);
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
    let (config, idle) = load::<Coordinator>("coordinator", &sources).unwrap();
    assert_eq!(config.batch_deadline, Interval::seconds(5));
    assert_eq!((config.monitoring.endpoint.port, config.server.endpoint.port), (2, 3));
    assert_eq!(
        config.validator_committer.endpoints,
        [Endpoint::new("a", 1), Endpoint::new("b", 2)]
    );
    assert_eq!(idle, ["SC_COORDINATOR_STARTUP_TIMEOUT"]);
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
        ("server: {tls: {crl-path: x}}", "server.tls.crl-path asks for security"),
        (
            "orderer: {identity: {bccsp: {Default: PKCS11}}}",
            "orderer.identity.bccsp asks for security",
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
}
