//! Tests `selvage audit --database` against a real PostgreSQL database, with a read-only role.

use selvage_client::rest::{Conditions, Paging};
use selvage_testkit::Postgres;

use super::*;

/// Starts `selvage dev` on a new database. Returns it with the database's URL for an administrator,
/// and for the role `role`, which may only read.
async fn start(role: &str) -> (Node, String, String) {
    let (mut node, url) = (Node::new(&["dev"], "default"), Postgres::shared().database().await);
    std::fs::write(node.path("config.yaml"), node.config.to_string()).unwrap();
    let arguments = ["dev", "--config=config.yaml", "--database", &url];
    node.process = Some(Process::spawn(selvage(node.directory.path()).args(arguments)));
    node.ready().await;
    let create = format!("CREATE ROLE {role} LOGIN PASSWORD 'p' IN ROLE pg_read_all_data");
    Postgres::connect(&url).await.batch_execute(&create).await.unwrap();
    let read_only = format!("postgres://{role}:p@{}", url.split_once('@').unwrap().1);
    (node, url, read_only)
}

/// Waits until the history service has indexed every committed event.
async fn indexed(node: &Node) {
    let (chain, conditions, paging) = (node.chain(), Conditions::default(), Paging::default());
    eventually("the index", async || chain.search(&conditions, &paging).await.ok()).await;
}

#[tokio::test]
async fn a_database_that_is_being_written_to_matches_its_chain() {
    let (node, _, auditor) = start("busy_auditor").await;
    let (chain, is_done) = (node.chain(), std::cell::Cell::new(false));
    let load = async {
        for round in (0..200).take_while(|_| !is_done.get()) {
            let event = |number: u64| {
                let event = NewEvent::new(format!("P-{}", number % 7), "packed");
                let event = event.details(&json!({"kg": [round, number], "lot": "007"})).unwrap();
                if number.is_multiple_of(5) { event.if_version(round) } else { event }
            };
            let events = Vec::from_iter((0..20).map(event));
            chain.submit_bulk(&events, Some(Wait::Ordered)).await.unwrap();
        }
    };
    let audits = async {
        for _ in 0..3 {
            let ran = node.run(&format!("audit --url URL --database {auditor}")).await;
            ran.expect(0, "the database matches the chain");
        }
        is_done.set(true);
    };
    tokio::join!(load, audits);
}

#[tokio::test]
async fn a_forged_view_and_a_hidden_correction_are_named() {
    let (mut node, url, auditor) = start("view_auditor").await;
    let weighed = |kg: u64| NewEvent::new("P", "weighed").details(&json!({"kg": kg})).unwrap();
    let events = Vec::from_iter((0..40).map(|kg| weighed(kg).id(kg.to_string()).inputs(["L"])));
    node.chain().submit_bulk(&events, Some(Wait::Committed)).await.unwrap();
    let database = Postgres::connect(&url).await;
    let await_views = async |count: i64| {
        let select = "SELECT count(*) FROM history_terms WHERE key >= 'V' AND key < 'W'";
        let stored =
            async || database.query_one(select, &[]).await.ok().map(|row| row.get::<_, i64>(0));
        eventually("a checkpoint", async || stored().await.filter(|it| *it == count)).await;
    };
    await_views(1).await;
    node.chain().submit(&weighed(77).corrects("39"), Some(Wait::Committed)).await.unwrap();
    await_views(2).await;
    node.kill().await;
    let audit = format!("audit --data data --database {auditor}");
    node.run(&audit).await.expect(0, "the database matches the chain");

    let forge = "DELETE FROM history_terms WHERE key >= 'R' AND key < 'S'; \
        UPDATE history_terms SET value = overlay(value PLACING '78' FROM position('77' IN value)) \
        WHERE key >= 'V' AND key < 'W' AND position('77' IN value) > 0";
    database.batch_execute(forge).await.unwrap();
    let output = node.run(&audit).await.expect(1, "does NOT match the chain: 2 differences");
    for words in ["the correction of event 39", r#"the view of "P" after event 40"#] {
        assert!(output.contains(words), "{words}\n{output}");
    }
}

#[tokio::test]
async fn each_changed_missing_and_extra_row_is_named() {
    let (mut node, url, auditor) = start("auditor").await;
    let packed = |entity: &str, id: &str| {
        NewEvent::new(entity, "packed").id(id).details(&json!({"lot": "007"})).unwrap()
    };
    for event in [
        packed("A", "a1"),
        packed("A", "a2"),
        packed("A", "lost").if_new(),
        packed("B", "b1"),
        packed("C", "c1"),
        packed("D", "d1"),
    ] {
        node.chain().submit(&event, Some(Wait::Committed)).await.unwrap();
    }
    indexed(&node).await;
    let audit = format!("audit --data data --database {auditor}");
    eventually("the last block's record", async || {
        let select = "SELECT value = int8send(block) FROM metadata, history_events \
            WHERE key = 'last committed block number' AND tx_id = 'd1'";
        let row = Postgres::connect(&url).await.query_one(select, &[]).await.ok()?;
        row.try_get::<_, bool>(0).ok()?.then_some(())
    })
    .await;
    let output = node.run(&audit).await.expect(0, "the database matches the chain");
    assert!(output.contains("history  6 events") && !output.contains("behind"), "{output}");
    node.run(&format!("{audit} --chain main_chain")).await.expect(1, "metadata: the chain: it is");
    node.kill().await;

    // A snapshot may lack transactions after its recorded block, together with their writes.
    let database = Postgres::connect(&url).await;
    let change = async |sql: &str| database.batch_execute(sql).await.unwrap();
    change(
        "UPDATE metadata SET value = int8send(1) WHERE key = 'last committed block number'; \
         DELETE FROM tx_status WHERE tx_id = 'd1'",
    )
    .await;
    node.run(&audit).await.expect(1, r#"extra    ns_events: the key "D""#);
    change("DELETE FROM ns_events WHERE key = 'D'").await;
    node.run(&audit).await.expect(0, "behind   1 transactions from block 2 on");

    change(
        "UPDATE metadata SET value = (SELECT int8send(block) FROM history_events \
             WHERE tx_id = 'd1') WHERE key = 'last committed block number'; \
         UPDATE tx_status SET status = 1 WHERE tx_id = 'lost'; \
         INSERT INTO tx_status VALUES ('forged', 1, '\\x010200'); \
         UPDATE ns_events SET version = 0 WHERE key = 'A'; \
         UPDATE ns_events SET value = value || ' ' WHERE key = 'B'; \
         ALTER TABLE ns_events DROP CONSTRAINT pk_events; \
         INSERT INTO ns_events SELECT * FROM ns_events WHERE key = 'C'; \
         CREATE TABLE ns_mine AS SELECT '\\x0aff'::bytea AS key, value, version FROM ns__config; \
         UPDATE history_events SET status = 1, body = body || ' ' WHERE tx_id = 'lost'; \
         UPDATE history_events SET sequence = 99 WHERE tx_id = 'b1'; \
         DELETE FROM history_terms WHERE key >= 'EC' AND key < 'ED'; \
         UPDATE history_terms SET value = int8send(9) WHERE key = \
             (SELECT key FROM history_terms WHERE key >= 'C' ORDER BY key LIMIT 1); \
         DELETE FROM history_terms WHERE key = \
             (SELECT key FROM history_terms WHERE key < 'U' ORDER BY key DESC LIMIT 1)",
    )
    .await;
    let output = node.run(&audit).await.expect(1, "does NOT match the chain: 14 differences");
    for line in [
        r#"missing  tx_status: the status of "d1""#,
        r#"extra    tx_status: the status of "forged""#,
        r#"changed  tx_status: the status of "lost": it is COMMITTED (1) at block"#,
        r#"changed  ns_events: the key "A": its version is 0, and the chain gives 1"#,
        r#"changed  ns_events: the key "B": its value is not the one that block"#,
        r#"extra    ns_events: the key "C""#,
        r#"missing  ns_events: the key "D""#,
        r#"extra    ns_mine: the key "\n\xff""#,
        r#"changed  history_events: event 2, id "lost": it differs in status, body"#,
        r#"missing  history_events: event 3, id "b1""#,
        r#"extra    history_events: event 99, id "b1""#,
        r#"missing  history_terms: event 4 under the term "EC\xff""#,
        r#"changed  history_terms: the count of "packed" with status 1"#,
        "missing  history_terms: the timeline's row for events",
    ] {
        assert!(output.lines().any(|it| it.starts_with(line)), "{line}\n{output}");
    }

    change("ALTER TABLE tx_status RENAME TO hidden; CREATE VIEW tx_status AS TABLE hidden").await;
    node.run(&audit).await.expect(1, "changed  tx_status: the table: it is a view");
    // A Committer stores a block's statuses before it records the block.
    change("INSERT INTO hidden VALUES ('later', 1, '\\x01c800')").await;
    node.run(&audit).await.expect(2, "it has 201 blocks, and the chain only");

    change("REVOKE pg_read_all_data FROM auditor").await;
    node.run(&audit).await.expect(2, "permission denied");
}
