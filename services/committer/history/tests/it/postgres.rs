//! What only PostgreSQL has: tables that others can change, several instances, and the SQL views.

use selvage_api::{EntityState, EventSummary, LineagePage};
use selvage_config::{Database, History, Interval};
use selvage_history::audit::{self, Found, Reference};
use selvage_ledger::Status;
use selvage_state::audit::Dump;
use selvage_testkit::{Postgres, eventually};
use serde_json::{Value, json};
use tokio_postgres::{Client, error::SqlState};

use crate::{
    chain::{Entry, MARCH, correction, entry, made},
    service::{Fixture, Service},
};

const MANUAL: &str = include_str!("../../../../../docs/tasks/sql.md");

/// Starts a service on a new database that has indexed the events `a` and `b`.
async fn start() -> (Fixture, String, Client) {
    let url = Postgres::shared().database().await;
    let mut fixture = Fixture::start(Database::postgres(&url)).await;
    fixture.commit(&[entry("a", r#"{"lot":"007"}"#), entry("b", r#"{"lot":"007"}"#)]);
    assert_eq!(fixture.get("events").await.ids(), "a b");
    let client = Postgres::connect(&url).await;
    (fixture, url, client)
}

async fn number(client: &Client, sql: &str) -> i64 {
    client.query_one(sql, &[]).await.unwrap().get(0)
}

/// Returns the identity of the events' table, which each rebuild changes.
async fn table(client: &Client) -> i64 {
    number(client, "SELECT coalesce(to_regclass('history_events')::oid::bigint, 0)").await
}

async fn await_rebuild(client: &Client, old: i64) {
    eventually("a rebuild", async || (![0, old].contains(&table(client).await)).then_some(()))
        .await;
}

#[tokio::test]
async fn an_audit_names_an_overlong_checkpoint_and_a_view_in_place_of_a_table() {
    let (_fixture, url, client) = start().await;
    let forge = r"INSERT INTO history_terms
            VALUES (('V' || repeat('a', 70000))::bytea || '\xff'::bytea || int8send(0), '');
        ALTER TABLE history_events RENAME TO hidden;
        CREATE VIEW history_events AS SELECT * FROM hidden";
    client.batch_execute(forge).await.unwrap();
    let dump = Dump::open(&Database::postgres(&url)).await.unwrap();
    assert_eq!(dump.substitutes().await.unwrap(), ["history_events"]);

    let Found::Index(extent) = audit::find(&dump, "events").await.unwrap() else { panic!() };
    let (scratch, mut found) = (tempfile::tempdir().unwrap(), Vec::new());
    let reference = Reference::create(scratch.path(), "events").await.unwrap();
    audit::compare(&dump, &extent, reference, &mut |it| found.push(it.to_string())).await.unwrap();
    assert!(found.iter().any(|it| it.starts_with(r#"extra    history_terms: the key "Vaaa"#)));
}

#[tokio::test]
async fn dropped_damaged_or_older_index_is_rebuilt_while_the_service_runs() {
    let (fixture, _, client) = start().await;
    for sql in [
        "DROP TABLE history_position, history_events, history_terms CASCADE",
        "DROP TABLE history_terms",
        "TRUNCATE history_terms",
        "DELETE FROM history_events WHERE sequence = 0",
        "UPDATE history_terms SET value = '' WHERE get_byte(key, 0) = ascii('d')",
        "UPDATE history_events SET body = 'x'",
        r#"UPDATE history_position SET document = '{"format":0}'"#,
    ] {
        let old = table(&client).await;
        client.batch_execute(sql).await.unwrap();
        assert_eq!(
            fixture.get_when_available("events?details.lot=007").await.ids(),
            "a b",
            "{sql}"
        );
        assert_ne!(table(&client).await, old, "{sql}");
    }
}

#[tokio::test]
async fn start_finds_lost_posting_lists_and_keys() {
    let (mut fixture, _, client) = start().await;
    let drop_key: String = client
        .query_one(
            "SELECT format('ALTER TABLE history_terms DROP CONSTRAINT %I', conname) \
             FROM pg_constraint WHERE conrelid = 'history_terms'::regclass AND contype = 'p'",
            &[],
        )
        .await
        .unwrap()
        .get(0);
    for sql in [&drop_key, "DELETE FROM history_terms WHERE get_byte(key, 0) = ascii('d')"] {
        let old = table(&client).await;
        fixture =
            fixture.restart(async |_: &mut History| client.batch_execute(sql).await.unwrap()).await;
        await_rebuild(&client, old).await;
        assert_eq!(fixture.get_when_available("events?details.lot=007").await.ids(), "a b");
    }
}

#[tokio::test]
async fn newer_index_is_left_alone() {
    let (fixture, _, client) = start().await;
    let old = table(&client).await;
    client
        .batch_execute(r#"UPDATE history_position SET document = '{"format":99}'"#)
        .await
        .unwrap();
    fixture.get("events").await.refusal(503, "has format 99");
    // The service has checked the index several times by then.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert_eq!(table(&client).await, old);
}

#[tokio::test]
async fn dump_can_be_restored_under_the_running_service_which_continues_from_it() {
    let (mut fixture, url, client) = start().await;
    let marked = "SELECT count(*) FROM history_events WHERE group_index = 7";
    // This mark shows afterwards that the restored rows were kept.
    client.batch_execute("UPDATE history_events SET group_index = 7").await.unwrap();
    let server = Postgres::shared();
    server.run("pg_dump", &["-Fc", "-f", "history.dump", &url]);
    fixture.commit(&[entry("c", "{}")]);
    assert_eq!(fixture.get("events").await.ids(), "a b c");

    server.recreate(&url).await;
    let arguments = ["--exit-on-error", "--dbname", &url.clone(), "history.dump"].map(String::from);
    let restore = move || server.run("pg_restore", &arguments.each_ref().map(String::as_str));
    tokio::task::spawn_blocking(restore).await.unwrap();
    assert_eq!(fixture.get_when_available("events").await.ids(), "a b c");
    assert_eq!(fixture.get("entities/P").await.ok::<EntityState>().version, 2);
    assert_eq!(number(&Postgres::connect(&url).await, marked).await, 2);
}

#[tokio::test]
async fn two_instances_index_each_event_once_and_small_batches_are_merged() {
    let (mut fixture, _, client) = start().await;
    let (old, second) = (table(&client).await, Service::start(&fixture.config).await);
    for id in 0..30 {
        fixture.commit(&[entry(id, "{}")]);
        let context = fixture.chain.context();
        let answers = tokio::join!(fixture.get("entities/P"), second.get(&context, "entities/P"));
        for answer in [answers.0, answers.1] {
            assert_eq!(answer.ok::<EntityState>().version, id + 2);
        }
    }
    second.stop().await;

    let lists = "SELECT count(*) FROM history_terms WHERE get_byte(key, 0) = ascii('y')";
    let before = number(&client, lists).await;
    for count in [1, 1, 1, 1, 1, 600] {
        fixture.commit(&vec![entry("more", "{}"); count]);
        fixture.get("entities/P").await.ok::<EntityState>();
    }
    assert!(number(&client, lists).await <= before + 2);
    assert_eq!(fixture.get("summary?event_type=moved").await.ok::<EventSummary>().total, 637);
    let agrees = "SELECT count(*) - (SELECT (document::jsonb ->> 'rows')::bigint \
        FROM history_position) FROM history_terms";
    assert_eq!((number(&client, agrees).await, table(&client).await), (0, old));
}

#[tokio::test]
async fn statement_stops_with_its_request() {
    let (fixture, url, client) = start().await;
    let hurry = async |config: &mut History| config.query_timeout = Interval::millis(200);
    let fixture = fixture.restart(hurry).await;
    let locker = Postgres::connect(&url).await;
    locker.batch_execute("BEGIN; LOCK history_events").await.unwrap();
    fixture.get("events").await.refusal(422, "time limit of 200ms");
    fixture.service.stop().await;
    let log = Postgres::shared().directory().join("log");
    let is_cancelled = async || {
        let log = std::fs::read_to_string(&log).unwrap();
        log.contains("canceling statement due to statement timeout").then_some(())
    };
    eventually("PostgreSQL to cancel the statement", is_cancelled).await;
    locker.batch_execute("ROLLBACK").await.unwrap();
    let busy = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND application_name = 'selvage' AND state <> 'idle'";
    eventually("the work to end", async || (number(&client, busy).await == 0).then_some(())).await;
}

#[tokio::test]
async fn rare_value_or_small_lineage_is_found_by_reading_only_its_own_events() {
    let (mut fixture, _, client) = start().await;
    // The planner now believes that the tables are tiny.
    client.batch_execute("ANALYZE").await.unwrap();
    let pallet = |id: u32| Entry {
        entity: format!("P-{id}"),
        inputs: vec![format!("P-{}", id / 2)],
        ..entry(id, json!({"lot": id}))
    };
    fixture.commit(&(0..5000).map(pallet).collect::<Vec<_>>());
    fixture.get("entities/P").await.ok::<EntityState>();
    for _ in 0..10 {
        assert_eq!(fixture.get("events?details.lot=4500&event_type=moved").await.ids(), "4500");
    }
    let both = "events?current=true&details.lot=4500&event_type=moved";
    assert_eq!(fixture.get(both).await.ids(), "4500");
    for (query, links) in [("P-1000/lineage", 6), ("P-4096/lineage?direction=back", 13)] {
        let page: LineagePage = fixture.get(&format!("entities/{query}")).await.ok();
        assert_eq!(page.links.len(), links);
    }
    // A server process reports its statistics when it ends.
    fixture.service.stop().await;
    let read = eventually("the statistics", async || {
        let sql = "SELECT sum(n_tup_ins)::bigint, sum(idx_scan)::bigint, \
            sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables \
            WHERE relname IN ('history_events', 'history_terms')";
        let open = "SELECT count(*) FROM pg_stat_activity \
            WHERE datname = current_database() AND application_name = 'selvage'";
        let is_closed = number(&client, open).await == 0;
        let row = client.query_one(sql, &[]).await.unwrap();
        (is_closed && row.get::<_, i64>(0) > 10_000).then(|| row.get::<_, i64>(2))
    });
    let read = read.await;
    assert!(read < 1000, "{read} rows were read");
}

/// Returns the SQL examples of the manual's section with this heading.
fn examples(heading: &str) -> Vec<&'static str> {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks = section.split("```sql\n").skip(1);
    let examples: Vec<_> = blocks.map(|block| block.split("```").next().unwrap()).collect();
    assert!(!examples.is_empty());
    examples
}

#[tokio::test]
async fn analyst_of_the_manual_reads_every_event_and_nothing_else_also_after_a_rebuild() {
    let (mut fixture, url, owner) = start().await;
    fixture.commit(&[
        Entry {
            entity: "P\0\\000é".into(),
            submitted_by: Some("erp"),
            recorded_at: MARCH + 1,
            occurred_at: Some(r#""2026-02-01T08:30:00.25Z""#.into()),
            status: Status::MVCC_CONFLICT,
            ..entry("nul", json!({"\0": "a\0\\u0000"}))
        },
        Entry { occurred_at: Some("-3e11".into()), ..entry("tiny", r#"{"n":1e-99999}"#) },
    ]);
    assert_eq!(fixture.get("events?status=any").await.ids(), "a b nul tiny");
    let database = url.rsplit('/').next().unwrap();
    let recipe = examples("Create a read-only role")[0];
    owner.batch_execute(&recipe.replace("selvage", database)).await.unwrap();
    owner.batch_execute("CREATE VIEW report AS SELECT status FROM event_history").await.unwrap();

    let old = table(&owner).await;
    owner.batch_execute(examples("Rebuild")[0]).await.unwrap();
    await_rebuild(&owner, old).await;
    fixture.get_when_available("events").await.ids();
    assert_eq!(number(&owner, "SELECT count(*) FROM report").await, 4);

    let analyst = Postgres::connect(&url.replace("selvage@", "analyst@")).await;
    for example in examples("Query the events") {
        assert!(!analyst.query(example, &[]).await.unwrap().is_empty(), "{example}");
    }
    analyst.batch_execute("SET timezone = 'UTC'").await.unwrap();
    let rows = "SELECT to_jsonb(row)::text FROM event_history row ORDER BY sequence OFFSET 2";
    let rows = analyst.query(rows, &[]).await.unwrap();
    let [mut nul, tiny] = [0, 1].map(|at| serde_json::from_str::<Value>(rows[at].get(0)).unwrap());
    assert_eq!(nul["event"]["event_id"], "nul");
    nul.as_object_mut().unwrap().retain(|column, _| !["event", "event_text"].contains(&&**column));
    let expected = json!({
        "sequence": 2, "block": 2, "index": 0, "group_index": 0, "event_id": "nul",
        "transaction_id": "nul", "entity_id": "P\u{1a}\\000é", "event_type": "moved",
        "status": "conflict", "version": null, "submitted_by": "erp", "organisation": null,
        "occurred_at": "2026-02-01T08:30:00.25+00:00",
        "recorded_at": "2026-03-01T00:00:00.000001+00:00",
        "details": {"\u{1a}": "a\u{1a}\\u0000"}, "corrects": null, "is_void": false,
        "corrected_by": null, "is_standing": false, "place": 2, "inputs": null,
    });
    assert_eq!(nul, expected);
    assert_eq!(
        json!([tiny["version"], tiny["event"], tiny["occurred_at"]]),
        json!([2, null, null])
    );
    assert!(tiny["event_text"].as_str().unwrap().contains("1e-99999"));

    fixture.commit(&[
        entry("c", r#"{"lot":null,"kg":1,"nested":{"a":null}}"#),
        correction("d", "a", r#"{"kg":0,"at":"dock"}"#),
        Entry { is_void: true, ..correction("e", "tiny", "{}") },
        made("BOX", &["P", "P", "BOX"]),
        made("BAG", &["P"]),
        Entry { entity: "BAG".into(), inputs: vec!["BOX".into()], ..correction("f", "BAG", "{}") },
    ]);
    let entity: EntityState = fixture.get("entities/P").await.ok();
    let json = async |sql: &str| {
        let sql = format!("SELECT jsonb_agg(row)::text FROM ({sql}) row");
        serde_json::from_str::<Value>(analyst.query_one(&sql, &[]).await.unwrap().get(0)).unwrap()
    };
    let details = json("SELECT details, types FROM entity_details WHERE entity_id = 'P'").await;
    assert_eq!(details, json!([{"details": entity.details, "types": entity.types}]));
    assert_eq!(details[0]["details"], json!({"kg": 1, "at": "dock", "nested": {"a": null}}));
    let marks =
        "SELECT corrects, corrected_by FROM event_history WHERE place = 0 ORDER BY sequence";
    let expected =
        json!([{"corrects": null, "corrected_by": "d"}, {"corrects": "a", "corrected_by": null}]);
    assert_eq!(json(marks).await, expected);
    let links =
        json("SELECT input_id || '>' || entity_id AS link FROM entity_links ORDER BY sequence");
    assert_eq!(links.await, json!([{"link": "P>BOX"}, {"link": "BOX>BAG"}]));
    for example in examples("Query entities") {
        let example = example.replace("LOT-007", "P");
        assert!(!analyst.query(&example, &[]).await.unwrap().is_empty(), "{example}");
    }

    analyst.batch_execute("SET default_transaction_read_only = off").await.unwrap();
    for sql in ["TABLE history_events", "TABLE tx_status", "DELETE FROM event_history"] {
        let error = analyst.batch_execute(sql).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE), "{sql}");
    }
}

#[tokio::test]
async fn summary_by_type_status_and_whole_hours_reads_no_event() {
    let (fixture, _, client) = start().await;
    // An edited row goes unnoticed, so the edit shows in exactly the answers that read events.
    client.batch_execute("UPDATE history_events SET event_type = 'edited'").await.unwrap();
    for (query, reads_events) in
        [("", false), ("status=any&from=2026-03-01&to=2027-01-01", false), ("entity_id=P", true)]
    {
        let summary: EventSummary = fixture.get(&format!("summary?{query}")).await.ok();
        assert_eq!((summary.total, summary.by_type.contains_key("edited")), (2, reads_events));
    }
}

#[tokio::test]
async fn view_of_a_long_history_is_read_from_its_checkpoint() {
    let (mut fixture, _, client) = start().await;
    fixture.commit(&(0..100).map(|id| entry(id, json!({"n": id}))).collect::<Vec<_>>());
    let checkpoints = "SELECT count(*) FROM history_terms WHERE get_byte(key, 0) = ascii('V')";
    eventually("a checkpoint", async || (number(&client, checkpoints).await == 1).then_some(()))
        .await;
    fixture.commit(&[entry("c", "{}"), correction("d", "c", r#"{"kg":1}"#)]);
    // An edited row goes unnoticed, so the edit shows in exactly the answers that read the event.
    let edit = r#"UPDATE history_events SET body = '{"event_type":"edited"}' WHERE sequence = 0"#;
    client.batch_execute(edit).await.unwrap();
    let types = async |query: &str| {
        json!(fixture.get(&format!("entities/P?{query}")).await.ok::<EntityState>().types)
    };
    assert_eq!(types("").await, json!({"moved": 103}));
    assert_eq!(types("as_of_block=1").await, json!({"edited": 1, "moved": 1}));
}
