//! Setting up, connecting, and sharing a database with Fabric-X.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use futures_util::future::join_all;
use selvage_config::{Endpoint, Interval, TlsMode};
use selvage_ledger::{BlockNumber, Version};
use selvage_state::{NEWEST_GROUP, Outage};
use selvage_testkit::{Postgres, eventually, free_port, within};
use tokio_postgres::Client;

use super::*;

/// A database as a Fabric-X 1.0 VC leaves it, without its functions. It is at block 6, and has one
/// key in namespace `a`.
const FABRIC_X: &str = r"
    CREATE TABLE metadata (key bytea PRIMARY KEY, value bytea);
    CREATE TABLE tx_status (tx_id bytea PRIMARY KEY, status integer, height bytea NOT NULL);
    CREATE TABLE ns_a (key bytea PRIMARY KEY, value bytea, version bigint NOT NULL DEFAULT 0);
    CREATE TABLE ns__meta (LIKE ns_a INCLUDING ALL);
    CREATE TABLE ns__config (LIKE ns_a INCLUDING ALL);
    INSERT INTO metadata VALUES ('last committed block number', '\x0000000000000006');
    INSERT INTO tx_status VALUES ('theirs', 1, '\x0201000103');
    INSERT INTO ns__meta VALUES ('a', 'policy', 0);
    INSERT INTO ns_a VALUES ('k', NULL, 4);
";

async fn database() -> (String, Client) {
    let url = Postgres::shared().database().await;
    let client = Postgres::connect(&url).await;
    (url, client)
}

async fn text(client: &Client, expression: &str) -> String {
    let select = format!("SELECT coalesce(({expression})::text, 'NULL')");
    client.query_one(&select, &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn many_processes_can_set_up_one_database_at_once() {
    let database = Database { fabric_x_functions: true, ..Database::postgres(database().await.0) };
    for store in join_all((0..8).map(|_| Store::open(&database))).await {
        assert_eq!(store.unwrap().progress().await.unwrap().next_block, BlockNumber(0));
    }
}

#[tokio::test]
async fn a_role_that_may_not_create_is_told_the_remedy_and_can_read_once_it_is_applied() {
    let (url, admin) = database().await;
    let role = "CREATE ROLE reader LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC";
    admin.batch_execute(role).await.unwrap();
    let reader = Database::postgres(url.replace("selvage@", "reader@"));
    let error = Store::open(&reader).await.err().unwrap();
    assert!(error.to_string().contains("selvage init-db"), "{error:?}");

    create(&open(&url).await, &["a"]).await;
    admin.batch_execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader").await.unwrap();
    let store = Store::open(&reader).await.unwrap();
    assert_eq!(store.latest().rows("a", &["k"]).await.unwrap(), [None]);
}

#[tokio::test]
async fn a_store_for_clients_waits_for_the_tables_and_cannot_write_even_with_a_writers_role() {
    let (url, client) = database().await;
    let database = Database { fabric_x_functions: true, ..Database::postgres(&url) };
    let reader = Store::open_for_clients(&database).await.unwrap();
    let is_waiting = |error| matches!(error, Error::Outage(Outage::NoTables, _));
    assert!(is_waiting(reader.check().await.unwrap_err()));
    assert!(is_waiting(reader.latest().namespaces().await.unwrap_err()));
    assert_eq!(text(&client, "to_regclass('metadata')").await, "NULL");

    let writer = open(&url).await;
    create(&writer, &["a"]).await;
    insert(&writer, "a", &["k"], b"v").await.unwrap();
    writer.advance(1, "", BlockNumber(0), "".into()).await.unwrap();
    reader.check().await.unwrap();
    for write in [
        insert(&reader, "a", &["new"], b"v").await,
        insert(&reader, META, &["b"], b"policy").await,
        reader.advance(0, "", BlockNumber(9), "".into()).await,
    ] {
        let refusal = tonic::Status::from(write.unwrap_err());
        assert!(refusal.message().contains("in a read-only transaction"), "{refusal}");
    }
    assert_eq!(state(&reader).await, ["a/k=v@0"]);
    assert_eq!(text(&client, "to_regproc('insert_tx_status')").await, "NULL");
}

#[tokio::test]
async fn a_store_for_clients_reads_fabric_xs_database_before_and_after_selvage_takes_over() {
    let (url, client) = database().await;
    client.batch_execute(FABRIC_X).await.unwrap();
    let reader = Store::open_for_clients(&Database::postgres(&url)).await.unwrap();
    assert_eq!(reader.progress().await.unwrap().next_block, BlockNumber(7));
    assert_eq!(reader.latest().statuses(&["theirs"]).await.unwrap(), [Some(COMMITTED)]);
    assert_eq!(text(&client, "to_regclass('selvage_incarnation')").await, "NULL");

    open(&url).await.advance(8, "", BlockNumber(7), "".into()).await.unwrap();
    reader.check().await.unwrap();
    assert_eq!(reader.progress().await.unwrap().next_block, BlockNumber(8));
}

#[tokio::test]
async fn a_null_status_is_damage() {
    let (url, client) = database().await;
    let store = open(&url).await;
    let insert = r"INSERT INTO tx_status VALUES ('null', NULL, '\x0201000103')";
    client.batch_execute(insert).await.unwrap();
    assert!(matches!(store.latest().statuses(&["null"]).await, Err(Error::Damaged(_))));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let (url, client) = database().await;
    let running = open(&url).await;
    let upgrade =
        "UPDATE metadata SET value = '2' WHERE key = 'selvage format'; DROP TABLE tx_status";
    client.batch_execute(upgrade).await.unwrap();
    assert!(matches!(Store::open(&Database::postgres(url)).await, Err(Error::NewerFormat(2))));
    assert!(matches!(running.monitor(drop).await, Err(Error::NewerFormat(2))));
    assert_eq!(text(&client, "to_regclass('tx_status') IS NULL").await, "true");
}

#[tokio::test]
async fn fabric_xs_database_opens_and_stays_readable_to_it() {
    let (url, client) = database().await;
    client.batch_execute(FABRIC_X).await.unwrap();
    let store = open(&url).await;
    assert_eq!(store.progress().await.unwrap().next_block, BlockNumber(7));
    assert_eq!(store.latest().statuses(&["theirs"]).await.unwrap(), [Some(COMMITTED)]);
    assert_eq!(state(&store).await, ["a/k=@4"]);

    // The index of `a` has the name that this namespace's table needs.
    assert!(matches!(store.latest().rows("a_pkey", &["k"]).await, Err(Error::UnknownNamespace(_))));
    create(&store, &["a_pkey"]).await;
    let inserts = vec![Insert { key: b"k", value: b"", version: Version(0) }];
    store
        .commit(changes("ours", NamespaceChanges { inserts, ..namespace("a_pkey") }))
        .await
        .unwrap();
    store.advance(0, "", BlockNumber(258), "hash".into()).await.unwrap();
    assert_eq!(text(&client, "SELECT value IS NULL FROM ns_a_pkey").await, "true");
    let height = text(&client, "SELECT height FROM tx_status WHERE tx_id = 'ours'").await;
    assert_eq!(height, r"\x0201000103");
    let number = "SELECT value FROM metadata WHERE key = 'last committed block number'";
    assert_eq!(text(&client, number).await, r"\x0000000000000102");
}

#[tokio::test]
async fn old_and_new_namespaces_get_fabric_xs_functions_on_request() {
    let (url, client) = database().await;
    create(&open(&url).await, &["old"]).await;
    assert_eq!(text(&client, "to_regproc('insert_ns_old') IS NULL").await, "true");
    let database = Database { fabric_x_functions: true, ..Database::postgres(url) };
    let long = "n".repeat(59);
    let ids = ["new", &format!("{long}1"), &format!("{long}2")];
    create(&Store::open(&database).await.unwrap(), &ids).await;

    for id in ["old", "_snapshot", ids[0], ids[1]] {
        let call =
            async |verb, arguments| text(&client, &format!("{verb}_ns_{id}({arguments})")).await;
        assert_eq!(call("insert", "'{a,b}', '{x,NULL}'").await, "{}");
        assert_eq!(call("insert", "'{c,b}', '{x,x}'").await, r#"{"\\x62"}"#);
        call("update", "'{b}', '{y}', '{9}'").await;
        assert_eq!(call("validate_reads", "'{a,b,c}', '{0,9,NULL}'").await, "{}");
        assert_eq!(call("validate_reads", "'{a,b,b,c}', '{NULL,9,0,0}'").await, "{1,3,4}");
        assert_eq!(text(&client, &format!("SELECT count(*) FROM ns_{id}")).await, "2");
    }
    assert_eq!(text(&client, "insert_tx_status('{a}', '{1}', '{h}')").await, "{}");
    assert_eq!(text(&client, "insert_tx_status('{b,a}', '{1,1}', '{h,h}')").await, r#"{"\\x61"}"#);
    assert_eq!(text(&client, "SELECT count(*) FROM tx_status").await, "1");
}

#[tokio::test]
async fn an_endpoint_that_is_down_is_passed_over() {
    let url = Postgres::shared().database().await;
    let (address, name) = url.rsplit_once('/').unwrap();
    let port = address.rsplit_once(':').unwrap().1.parse().unwrap();
    let database = Database {
        endpoints: vec![Endpoint::loopback(free_port()), Endpoint::loopback(port)],
        username: "selvage".into(),
        database: name.into(),
        ..Database::default()
    };
    Store::open(&database).await.unwrap().check().await.unwrap();
}

#[tokio::test]
async fn settings_that_cannot_work_fail_at_once_without_showing_the_password() {
    let missing = Postgres::shared().url("missing").replace("selvage@", "selvage:se?cret@");
    for (url, cause) in [
        (missing.as_str(), "does not exist"),
        ("mysql://user:se?cret@127.0.0.1/state", "postgres://"),
        ("postgres://user:se?cret@127.0.0.1/state?sslmode=maybe", "sslmode"),
        ("postgres://user:se?cret@127.0.0.1/state?gssencmode=require", "GSSAPI"),
        ("postgres://user:se?cret@127.0.0.1/state?sslcert=a.crt", "together"),
        ("postgres://user:se?cret@127.0.0.1/state?sslcert=a.crt&sslkey=/none", "/none"),
        ("postgres://user:s@e?cret=1@127.0.0.1/state", "percent-encode"),
        ("postgres://user@127.0.0.1/state?password=se&cret=1", "percent-encode"),
    ] {
        let error = Store::open(&Database::postgres(url)).await.err().unwrap();
        let message = tonic::Status::from(error).message().to_owned();
        assert!(message.contains(cause) && !message.contains("cret"), "{message}");
    }
}

#[tokio::test]
async fn a_servers_error_tells_whether_to_try_again_and_whether_anything_was_written() {
    // The trigger fails each commit, and uses the transaction id as the SQLSTATE code.
    const RAISE: &str = "
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN RAISE USING ERRCODE = convert_from(NEW.tx_id, 'UTF8'); END $$;
        CREATE TRIGGER fail BEFORE INSERT ON tx_status FOR EACH ROW EXECUTE FUNCTION fail()";
    let (url, client) = database().await;
    let store = open(&url).await;
    client.batch_execute(RAISE).await.unwrap();
    for (kind, codes) in [
        ("Collision", "23505 40001 40P01 55P03"),
        ("NoRoom", "53200"),
        ("Unavailable", "08007 25006 25P03 25P04 40003 53100 53300 57014 57P01 57P05 58030"),
        ("Failed", "28P01 42501 XX001"),
    ] {
        for code in codes.split(' ') {
            let error = store.commit(changes(code, namespace(META))).await.unwrap_err();
            assert!(format!("{error:?}").starts_with(kind), "{code}: {error:?}");
        }
    }
}

#[tokio::test]
async fn tls_checks_the_server_when_given_an_authority() {
    let server = Postgres::start();
    let (data, directory) = (server.directory().join("data"), server.directory().display());
    let owner = fs::metadata(&data).unwrap();
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let ours = certify();
    for (name, pem) in [
        ("server.crt", ours.cert.pem()),
        ("server.key", ours.signing_key.serialize_pem()),
        ("other.crt", certify().cert.pem()),
        ("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n".into()),
    ] {
        fs::write(data.join(name), pem).unwrap();
        fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o600)).unwrap();
        chown(data.join(name), Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    let mut settings = fs::File::options().append(true).open(data.join("postgresql.conf")).unwrap();
    writeln!(settings, "ssl = on").unwrap();
    server.crash();
    server.resume();

    let url = server.url("postgres");
    let with = |parameters: &str| Database::postgres(format!("{url}?{parameters}"));
    let trusting = |file| {
        let mut database = Database::postgres(&url);
        database.tls.mode = TlsMode::Tls;
        database.tls.ca_cert_path = Some(data.join(file));
        database
    };
    for (database, opens) in [
        (with(""), true),
        (with("sslmode=require"), true),
        (with("sslmode=disable"), false),
        (with("sslmode=verify-full"), false),
        (with(&format!("sslmode=verify-full&sslrootcert={directory}/data%2Fserver.crt")), true),
        (with(&format!("sslmode=require&sslrootcert={directory}/data/other.crt")), false),
        (trusting("server.crt"), true),
        (trusting("other.crt"), false),
    ] {
        let opened = Store::open(&database).await;
        assert_eq!(
            opened.is_ok(),
            opens,
            "{:?}: {:?}",
            database.url.map(|url| url.0),
            opened.err()
        );
        if let Ok(store) = opened {
            store.check().await.unwrap();
        }
    }
}

/// OpenSSL signs a request without extensions, as in PostgreSQL's manual, which produces an X.509
/// version 1 certificate.
#[tokio::test]
async fn version_1_certificates_and_libpqs_options_work() {
    const MAKE: &str = "
        openssl req -new -x509 -nodes -subj /CN=root -keyout root.key -out root.crt
        for name in server selvage; do
            openssl req -new -nodes -subj /CN=$name -keyout $name.key -out $name.csr
            # From release 3.2, this command alone still makes version 1, and only when asked.
            openssl req -x509v1 -in $name.csr -CA root.crt -CAkey root.key -out $name.crt ||
                openssl x509 -req -in $name.csr -CA root.crt -CAkey root.key -out $name.crt
        done
        echo 'hostssl all all 127.0.0.1/32 cert' > pg_hba.conf
        printf \"ssl = on\nssl_ca_file = 'root.crt'\n\" >> postgresql.conf
        chmod 600 server.key && chown --reference=. server.key";
    let server = Postgres::start();
    let data = server.directory().join("data");
    let made = std::process::Command::new("sh").args(["-ec", MAKE]).current_dir(&data).output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    let certificate = selvage_net::tls::certificates(&data.join("server.crt")).unwrap();
    assert_eq!(x509_parser::parse_x509_certificate(&certificate[0]).unwrap().1.version().0, 0);

    let (url, directory) = (server.url("postgres"), data.display());
    let own = format!("sslcert={directory}/selvage.crt&sslkey={directory}/selvage.key");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let mut settings =
            fs::File::options().append(true).open(data.join("postgresql.conf")).unwrap();
        writeln!(settings, "ssl_max_protocol_version = '{version}'").unwrap();
        server.crash();
        server.resume();
        for mode in ["sslmode=prefer&gssencmode=prefer", "sslmode=require&gssencmode=disable"] {
            open(&format!("{url}?{mode}&{own}")).await.check().await.unwrap();
            assert!(Store::open(&Database::postgres(format!("{url}?{mode}"))).await.is_err());
        }
        let harmless = "sslmode=allow&sslsni=0&keepalives_count=3&client_encoding=LATIN1&\
            fallback_application_name=a&target_session_attrs=primary";
        for (options, opens) in [
            (harmless, true),
            ("ssl_max_protocol_version=TLSv1.2", true),
            ("ssl_min_protocol_version=TLSv1.3", version == "TLSv1.3"),
            ("sslcertmode=disable", false),
        ] {
            let database = Database::postgres(format!("{url}?{options}&{own}"));
            let check = async { Store::open(&database).await?.check().await };
            assert_eq!(check.await.is_ok(), opens, "{options}");
        }
    }
}

#[tokio::test]
async fn a_peer_that_freezes_in_mid_statement_blocks_nobody_for_long() {
    let url = Postgres::shared().database().await;
    let mut database = Database::postgres(&url);
    database.idle_transaction_timeout = Interval::millis(200);
    let store = Store::open(&database).await.unwrap();

    let frozen = Postgres::connect(&format!("{url}?application_name=selvage")).await;
    frozen.batch_execute("BEGIN; INSERT INTO tx_status VALUES ('held', 3, '')").await.unwrap();
    let _copy = frozen.copy_in::<_, bytes::Bytes>("COPY tx_status FROM STDIN").await.unwrap();

    let commit = async || store.commit(changes("held", namespace(META))).await.ok();
    eventually("the commit", commit).await;
    assert_eq!(store.latest().statuses(&["held"]).await.unwrap(), [Some(COMMITTED)]);
}

#[tokio::test]
async fn snapshots_leave_a_connection_for_others_and_return_theirs_clean() {
    let url = Postgres::shared().database().await;
    let store =
        Store::open(&Database { max_connections: 2, ..Database::postgres(url) }).await.unwrap();
    let first = store.snapshot(None).await.unwrap();
    let meanwhile = async {
        create(&store, &["a"]).await;
        drop(first);
    };
    let (second, ()) =
        within("both", async { tokio::join!(store.snapshot(None), meanwhile) }).await;
    assert_eq!(second.unwrap().rows("a", &["k"]).await.unwrap(), [None]);
    for key in ["1", "2", "3"] {
        insert(&store, "a", &[key], b"v").await.unwrap();
    }
}

#[tokio::test]
async fn a_table_that_was_small_when_analysed_is_still_never_walked() {
    let (url, client) = database().await;
    let store =
        Store::open(&Database { max_connections: 1, ..Database::postgres(url) }).await.unwrap();
    create(&store, &["a"]).await;
    insert(&store, "a", &["k"], b"v").await.unwrap();
    client.batch_execute("ALTER TABLE ns_a SET (autovacuum_enabled = off); ANALYZE").await.unwrap();
    let touch = async |from| {
        let updates =
            vec![selvage_state::Update { key: b"k", value: b"", from, to: Version(from.0 + 1) }];
        let checks = vec![selvage_state::Check { key: b"absent", version: None }];
        let rows = NamespaceChanges { updates, checks, ..namespace("a") };
        store.commit(changes(&from.0.to_string(), rows)).await.unwrap();
        store.look_up("", &[], &[("a", vec![&b"k"[..]])]).await.unwrap();
    };
    touch(Version(0)).await;
    let keys: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    insert(&store, "a", &keys, b"v").await.unwrap();
    touch(Version(1)).await;

    // A connection flushes its statistics at the latest when it closes.
    drop(store);
    let counts = "FROM pg_stat_user_tables WHERE relname = 'ns_a'";
    let reported =
        async || (text(&client, &format!("SELECT n_tup_upd {counts}")).await == "2").then_some(());
    eventually("the counts", reported).await;
    let few = format!("SELECT seq_tup_read + idx_tup_fetch < 20 {counts}");
    assert_eq!(text(&client, &few).await, "true");
}

#[tokio::test]
async fn one_commit_creates_more_namespaces_than_the_server_has_locks_for() {
    let server = Postgres::start();
    let admin = Postgres::connect(&server.url("postgres")).await;
    for setting in ["max_locks_per_transaction = 10", "max_connections = 10", "fsync = off"] {
        admin.batch_execute(&format!("ALTER SYSTEM SET {setting}")).await.unwrap();
    }
    server.crash();
    server.resume();
    let store = open(&server.database().await).await;
    let ids: Vec<_> = (0..1000).map(|number| format!("n{number}")).collect();
    insert(&store, "_meta", &ids, b"policy").await.unwrap();
    insert(&store, "n999", &["key"], b"value").await.unwrap();
}

#[tokio::test]
async fn the_newest_group_is_found_by_reading_one_row() {
    let url = Postgres::shared().database().await;
    let store = open(&url).await;
    let groups = (0..2000).map(|number| format!("SYSTEM:group:{number}"));
    let ids: Vec<_> = groups.chain(["SYSTEM:group".into(), "later".into()]).collect();
    let at = |block| Outcome { height: Height::new(BlockNumber(block), 0), ..COMMITTED };
    let statuses = ids.iter().zip(0..).map(|(id, block)| (TxId(id.as_str()), at(block))).collect();
    store.commit(Changes { statuses, ..Changes::default() }).await.unwrap();

    // The pool's sessions have the planner settings that the query service uses.
    let pool = selvage_state::postgres_pool(&Database::postgres(&url)).unwrap().unwrap();
    let client = pool.get().await.unwrap();
    let newest = client.query_one(NEWEST_GROUP, &[]).await.unwrap();
    assert_eq!(Height::decode(newest.get(0)), Some(at(1999).height));
    let explain = format!("EXPLAIN {NEWEST_GROUP}");
    let lines = client.query(&explain, &[]).await.unwrap();
    let plan: String = lines.iter().map(|line| line.get::<_, &str>(0)).collect();
    assert!(plan.contains("Backward using tx_status_groups") && !plan.contains("Sort"), "{plan}");
}
