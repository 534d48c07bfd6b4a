//! Tests the commands that search, against a plain scan of the export.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_client::rest::{Moment, NewEvent, Wait};
use selvage_testkit::{Postgres, fixture};

use super::*;

const SEARCH: &str = "event search --json --patience 2m";

/// A search's arguments, and the test that selects the same events from the export.
type Case = (&'static str, fn(&Value) -> bool);

const CASES: [Case; 8] = [
    ("", |_| true),
    ("lot=007", |it| it["details"]["lot"] == "007"),
    ("lot=7 details.lot=008", |it| it["details"]["lot"] == 7 || it["details"]["lot"] == "008"),
    ("kg>=50 kg.lt=70", |it| (50..70).contains(&it["details"]["kg"].as_u64().unwrap())),
    ("items.sku=A\u{e9}&+ --type shipped", |it| {
        it["details"]["items"][1]["sku"] == "A\u{e9}&+" && it["event_type"] == "shipped"
    }),
    ("--entity P-1 --entity P-2 --submitted-by erp", |it| {
        it["entity_id"] == "P-1" || it["entity_id"] == "P-2"
    }),
    ("--entity-prefix P-1 --from 2026-03-13", |it| {
        it["entity_id"].as_str().unwrap().starts_with("P-1") && day(it) >= "2026-03-13"
    }),
    ("--from 14.3.2026 --to 3/16/2026 --recorded-from 2020-01-01", |it| {
        ("2026-03-14".."2026-03-16").contains(&day(it))
    }),
];

fn day(event: &Value) -> &str {
    &event["occurred_at"].as_str().unwrap()[..10]
}

impl Sandbox {
    /// Sends `count` random events, some of which will conflict. It waits only until they are in
    /// blocks, so the Committer and the index may still be working on them afterwards.
    async fn send_random(&self, random: &mut StdRng, count: usize) {
        let event = |_| {
            let mut below = |end: u64| random.random_range(0..end);
            let lot =
                [json!("007"), json!(7), json!("008"), json!("a\0b")][below(4) as usize].clone();
            let sku = ["A\u{e9}&+", "B"][below(2) as usize];
            let details =
                json!({"lot": lot, "kg": 1 + below(99), "items": [{"sku": "C"}, {"sku": sku}]});
            let event =
                NewEvent::new(format!("P-{}", below(30)), ["packed", "shipped"][below(2) as usize]);
            let mut event = event.details(&details).unwrap();
            event.occurred_at = Some(format!("2026-03-{}T{}:30:00Z", 10 + below(9), 10 + below(9)));
            event.expected_version = (below(8) == 0).then(|| Some(below(3)));
            event
        };
        let events = Vec::from_iter((0..count).map(event));
        let outcome = self.chain().submit_bulk(&events, Some(Wait::Ordered)).await.unwrap();
        assert_eq!(outcome.accepted, count);
    }

    /// Checks that a search for everything equals the export, and that each entity and the latest
    /// events equal the Committer's state. Returns the export.
    async fn assert_history_is_whole(&self) -> Vec<Value> {
        let export = self.run("event export --patience 2m", 0, "conflict").await;
        assert!(self.run(&format!("{SEARCH} --status any"), 0, "").await == export);
        let state = eventually("the state", async || {
            self.chain().state_page("events", "", None).await.ok()
        })
        .await;
        let latest = self.values(&format!("{SEARCH} --latest")).await;
        assert_eq!(latest.len(), state.rows.len());
        for row in state.rows {
            let found = self.chain().entity(&row.key, &Moment::Now).await.unwrap();
            assert_eq!((found.version, found.state.get()), (row.version, row.value.get()));
        }
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    async fn assert_searches_equal_a_scan(&self) {
        let mut committed = self.assert_history_is_whole().await;
        committed.retain(|event| event["status"] == "committed");
        for (arguments, test) in CASES {
            let expected = Vec::from_iter(committed.iter().filter(|it| test(it)).cloned());
            assert!(!expected.is_empty(), "{arguments}");
            assert!(self.values(&format!("{SEARCH} {arguments}")).await == expected, "{arguments}");
            let mut by_type = BTreeMap::<_, u64>::new();
            expected.iter().for_each(|it| {
                *by_type.entry(it["event_type"].as_str().unwrap()).or_default() += 1
            });
            let summary = self.values(&format!("event summary --json {arguments}")).await;
            assert_eq!(summary[0]["by_type"], json!(by_type), "{arguments}");
        }
    }
}

async fn searches_equal_a_scan_after_each_fault(
    arguments: &str,
    delete_index: impl AsyncFn(&Sandbox),
) {
    let (mut sandbox, mut random) = (Sandbox::open(arguments).await, StdRng::seed_from_u64(1));
    sandbox.send_random(&mut random, 150).await;
    sandbox.assert_searches_equal_a_scan().await;
    // The chain ends up with more events than fit in one page.
    for count in [400, 500] {
        sandbox.send_random(&mut random, count).await;
        sandbox.kill().await;
        sandbox.start(arguments).await;
    }
    sandbox.assert_searches_equal_a_scan().await;
    sandbox.kill().await;
    delete_index(&sandbox).await;
    sandbox.start(arguments).await;
    sandbox.assert_searches_equal_a_scan().await;
}

#[tokio::test]
async fn embedded_searches_equal_a_scan_of_the_export_after_a_kill_and_a_deleted_index() {
    let delete = async |sandbox: &Sandbox| {
        fs::remove_dir_all(sandbox.path("selvage-data/default/committer/history")).unwrap();
    };
    searches_equal_a_scan_after_each_fault("", delete).await;
}

#[tokio::test]
async fn postgres_searches_equal_a_scan_of_the_export_after_a_kill_and_a_deleted_index() {
    let url = Postgres::shared().database().await;
    let delete = async |_: &Sandbox| {
        let sql = "DROP TABLE history_position, history_events, history_terms CASCADE";
        Postgres::connect(&url).await.batch_execute(sql).await.unwrap();
    };
    searches_equal_a_scan_after_each_fault(&format!("--database {url}"), delete).await;
}

/// Unpacks an archive under `fixtures/`, and starts a ledger on its data with `arguments`.
async fn open_archive(archive: &str, prepare: impl AsyncFnOnce(&Sandbox) -> String) -> Sandbox {
    let mut sandbox = Sandbox::configure();
    fs::create_dir(sandbox.path("selvage-data")).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture(archive)).current_dir(sandbox.path("selvage-data"));
    assert!(tar.status().await.unwrap().success());
    let arguments = prepare(&sandbox).await;
    sandbox.start(&arguments).await;
    sandbox.run("event send P-1 moved --id new --timeout 60s", 0, "committed").await;
    sandbox
}

#[tokio::test]
async fn data_of_release_0_1_0_becomes_searchable_by_itself() {
    let sandbox = open_archive("data/0.1.0.tar.gz", async |_| String::new()).await;
    assert!(sandbox.assert_history_is_whole().await.len() >= 15);
}

#[tokio::test]
async fn database_of_release_0_1_0_becomes_searchable_by_itself() {
    let url = Postgres::shared().database().await;
    let load = async |sandbox: &Sandbox| {
        let dump = fs::read_to_string(sandbox.path("selvage-data/database.sql")).unwrap();
        Postgres::connect(&url).await.batch_execute(&dump).await.unwrap();
        format!("--database {url}")
    };
    let sandbox = open_archive("database/0.1.0.tar.gz", load).await;
    assert!(sandbox.assert_history_is_whole().await.len() >= 15);
    let client = Postgres::connect(&url).await;
    let indexed = client.query_one("SELECT count(*) FROM event_history", &[]).await.unwrap();
    assert!(indexed.get::<_, i64>(0) >= 15);
}

#[tokio::test]
async fn search_has_the_formats_of_export_and_reads_dates_only_if_they_are_unambiguous() {
    let sandbox = Sandbox::open("").await;
    for line in [
        "P-1 packed lot=007 --id a --occurred-at 2026-03-03T23:30:00Z",
        "P-1 shipped lot=007 --id b --occurred-at 2026-04-03T08:00:00Z",
        ".. packed lot=7 --id c --occurred-at 2026-04-04T08:00:00Z",
    ] {
        sandbox.run(&format!("event send {line} --timeout 60s"), 0, "committed").await;
    }
    for (arguments, ids) in [
        ("--from 2026-03-04", "bc"),
        ("--from 2026-03-04 --time-zone Europe/Berlin", "abc"),
        ("--from 04/03/2026 --date-order dmy --to 4-Apr-2026", "b"),
        ("--from 04/04/2026", "c"),
        ("--to 2026-04-03T10:00:01+02:00 --order desc", "ba"),
        ("--from 1775203200 --limit 1", "b"),
        ("--recorded-to 2020-01-01", ""),
        ("--organisation acme", ""),
    ] {
        let events = sandbox.values(&format!("{SEARCH} {arguments}")).await;
        let found = String::from_iter(events.iter().map(|it| it["event_id"].as_str().unwrap()));
        assert_eq!(found, ids, "{arguments}");
    }
    for (arguments, code, words) in [
        ("--from 04/03/2026", 2, "--date-order"),
        ("--from 2026-03-04T08:00", 2, "--time-zone"),
        ("--to 20260304", 2, "may be a date"),
        ("--to soon", 2, "is not a date or time"),
        ("lot", 2, "lot=007"),
        ("lot!=007", 2, "lot=007"),
        ("--columns lot", 2, "--format csv"),
        ("lot>high --format csv", 1, "should be a number"),
        ("--chain other", 3, "not found"),
    ] {
        assert_eq!(sandbox.run(&format!("event search {arguments}"), code, words).await, "");
    }
    for format in ["--format jsonl", "--format csv --columns lot", "--format csv --columns all"] {
        let export = sandbox.run(&format!("event export {format}"), 0, "007").await;
        assert_eq!(sandbox.run(&format!("event search {format}"), 0, "").await, export);
    }
    let workbook = sandbox.command("event search lot=007 --format xlsx").output().await.unwrap();
    sandbox.write("found.xlsx", workbook.stdout);
    sandbox.run("chain create --chain copy", 0, "").await;
    sandbox.run("event import found.xlsx --chain copy", 0, "2 imported").await;
    sandbox.run("event summary --chain copy --interval hour", 0, "2026-03-03 23:00  packed").await;

    let first = sandbox.values("event search --json --limit 1").await.remove(0);
    for (arguments, version) in [
        (String::new(), 1),
        (format!("--as-of-block {}", first["block"]), 0),
        (format!("--as-of {}", first["timestamp"]), 0),
    ] {
        assert_eq!(
            sandbox.values(&format!("entity get P-1 --json {arguments}")).await[0]["version"],
            version
        );
    }
    sandbox.run("entity get ..", 0, r#"{"lot":7}"#).await;
    sandbox.run("entity get P-1 --as-of 13.1.2020", 3, "at that time").await;
    sandbox
        .run("entity get P-1 --as-of 2020-01-01 --as-of-block 2", 2, "cannot be used with")
        .await;
}

#[tokio::test]
async fn plausible_condition_finds_its_event_or_says_why_it_does_not() {
    let sandbox = Sandbox::open("").await;
    let details = json!({
        "lot": "007", "celsius": 9, "items": [{"sku": "A1"}], "ship.to": "Lyon", "size": ">8", "pad": " 12",
    });
    let event = NewEvent::new("P-1", "packed").id("m1").details(&details).unwrap();
    sandbox.chain().submit(&event, Some(Wait::Committed)).await.unwrap();
    for condition in [
        "lot = 007",
        "lot==007",
        "lot == 007",
        "celsius >= 8",
        "ship~.to=Lyon",
        "size==>8",
        "pad= 12",
    ] {
        let found = sandbox.command(SEARCH).arg(condition).output().await.unwrap();
        assert!(String::from_utf8(found.stdout).unwrap().contains(r#""m1""#), "{condition}");
    }
    for (condition, code, words) in [
        ("celsius=>8", 2, "with >= or <="),
        ("celsius=<10", 2, "with >= or <="),
        ("items[0].sku=A1", 0, "arrays take no index"),
        ("items.0.sku=A1", 0, "arrays take no index"),
        ("ship.to=Lyon", 0, "write ship~.to"),
        ("event_id=m1", 0, "selvage event status ID"),
        ("event_type=packed", 0, "use --type"),
        ("occurred_at>2026", 0, "use --from and --to"),
        ("lot>5", 0, "a JSON number, not text"),
        ("lot=00*", 0, "must match exactly"),
    ] {
        assert_eq!(sandbox.run(&format!("{SEARCH} {condition}"), code, words).await, "");
    }
    sandbox.run("event status m1", 0, "committed").await;
    sandbox.run("event summary ship.to=Lyon", 0, "write ship~.to").await;
}
