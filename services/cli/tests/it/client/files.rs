//! Tests importing files, and following the feed.

mod links;
mod reimport;
mod reruns;
mod round_trips;
mod spreadsheets;

use selvage_client::rest::FeedQuery;
use selvage_testkit::Proxy;

use super::*;

const IMPORT: &str = "event import rows.csv --patience 2m";

impl Sandbox {
    /// Starts a server that also has a key with only the scope `events`. Returns that key's flag too.
    async fn with_narrow_key(arguments: &str) -> (Self, String) {
        let mut sandbox = Self::configure();
        let keys = json!({
            KEY: {"user_id": "erp", "permissions": ["all"]},
            KEY.repeat(2): {"user_id": "erp", "permissions": ["events"]},
        });
        sandbox.write("keys.json", keys.to_string());
        sandbox.start(arguments).await;
        (sandbox, format!("--api-key {KEY}{KEY}"))
    }

    /// Imports a file whose lines are separated by ` / `.
    async fn import(&self, lines: &str, flags: &str, code: i32, words: &str) -> String {
        self.write("rows.csv", lines.replace(" / ", "\n"));
        self.run(&format!("{IMPORT} {flags}"), code, words).await
    }
}

#[tokio::test]
async fn an_import_adds_each_row_once_however_the_file_has_changed() {
    let sandbox = Sandbox::with_rule("").await;
    let import = async |rows: &str, flags: &str, code, words: &str| {
        sandbox.write("rows.csv", format!("entity_id,event_type,kg\n{}", rows.replace(' ', "\n")));
        sandbox.run(&format!("{IMPORT} {flags}"), code, words).await;
    };
    import("a,in,1.5 a,in,1.5 ,in,3 c,in,0 d,in,5", "", 1, "line 4: it has no entity_id").await;
    import("a,in,1.5", "--dry-run", 0, "1 not sent").await;
    assert_eq!(sandbox.exported("", "").await, json!([]));
    let summary = "5 rows: 3 imported, 2 bad";
    import("a,in,1.5 a,in,1.5 ,in,3 c,in,0 d,in,5", "--skip-bad-rows", 1, summary).await;
    let skip = "--skip-known-rows";
    import("a,in,1.5 a,in,1.5 b,in,3 c,in,0 d,in,5", skip, 1, "5: a rule would reject").await;
    import("a,in,1.5 a,in,1.5 b,in,3 c,in,4 d,in,5 a,in,1.5", skip, 0, "3 imported, 3 already")
        .await;
    let so_far = json!(["a", "a", "d", "b", "c", "a"]);
    assert_eq!(sandbox.exported("", "/entity_id").await, so_far);

    sandbox
        .write("Copy.txt", "\u{feff}Stock\r\nKG;Event Type;Entity ID\r\n5,0;in;d\r\n1,50;in;a\r\n");
    sandbox.run("event import Copy.txt", 0, "2 rows: 0 imported, 2 already").await;
    import("x,in,1 y,in,1 d,in,5", "", 1, "1 of these 3 rows from an earlier import (line 4)")
        .await;
    // The next day's file begins with the same rows as the previous one.
    import("a,in,1.5 b,in,3 x,in,1", "", 1, "(lines 2, 3), and nothing was sent").await;
    assert_eq!(sandbox.exported("", "/entity_id").await, so_far);
    import("x,in,1 y,in,1 d,in,5", "--batch tuesday", 0, "3 imported").await;
    import("x,in,1 y,in,1 d,in,5", "--batch tuesday", 0, "3 already").await;
    import("z,in,1 d,in,5", "--skip-known-rows", 0, "1 imported, 1 already").await;

    import("a,in,7 b,in,7", "--id-column kg", 1, "line 3: an earlier row has the event_id").await;
    import("a,in,7", "--id-column kg", 0, "1 imported").await;
    import("b,in,7", "--id-column kg", 1, "line 2: refused").await;
}

#[tokio::test]
async fn an_import_outlives_its_own_death_and_the_servers() {
    // With so small a queue, the requests are accepted one at a time, so the test can interrupt
    // between them.
    let settings = "--set batching.queue-capacity=500 --set batching.block-size=250";
    let mut sandbox = Sandbox::open(settings).await;
    let (numbers, chain) = (sandbox.numbered_rows("rows.csv", 4000), sandbox.chain());
    let passes = async |count| {
        let entries = async || chain.stats().await.ok().filter(|it| it.total_events > count);
        eventually("some rows", entries).await;
    };
    let mut import = sandbox.spawn(IMPORT);
    passes(2).await;
    import.kill().await;
    let mut import = sandbox.spawn(IMPORT);
    eventually("the comparison", async || import.output().contains("chain has").then_some(()))
        .await;
    passes(2002).await;
    sandbox.kill().await;
    sandbox.start(settings).await;
    assert!(import.wait().await.success() && import.output().contains("already on the chain"));
    assert_eq!(sandbox.exported("--wait ordered", "/details/n").await, numbers);
    assert_eq!(sandbox.path("state/selvage/imports").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_feed_that_is_cut_off_gives_every_event_once_and_in_order() {
    let sandbox = Sandbox::open("--set batching.block-size=7").await;
    let (numbers, proxy) =
        (sandbox.numbered_rows("rows.csv", 300), Proxy::to(sandbox.address).await);
    let url = format!("http://{}", proxy.address());
    let chain = Client::new(&url).unwrap().api_key(KEY).unwrap().chain("default");
    let mut command = sandbox.spawn(&format!("event export --follow --patience 2m --url {url}"));
    let mut query = FeedQuery { follow: true, ..FeedQuery::default() };
    let mut feed = chain.feed(&query).await.unwrap();
    sandbox.run("event send first in --timeout 60s", 0, "").await;
    eventually("the command", async || command.output().contains("first").then_some(())).await;
    assert!(feed.next().await.unwrap().unwrap().json.contains("first"));

    let read = async {
        let (mut seen, mut cuts) = (Vec::new(), 0);
        proxy.cut();
        while seen.len() < 300 {
            let Ok(event) = within("an event", feed.next()).await else {
                cuts += 1;
                continue;
            };
            let event = event.unwrap();
            let json: Value = serde_json::from_str(&event.json).unwrap();
            assert_eq!(json["status"], "committed");
            seen.push(json["details"]["n"].clone());
            if seen.len() % 23 == 0 {
                proxy.cut();
            } else if seen.len() % 40 == 0 {
                // Simulate a reader that has crashed and kept only its cursor.
                query.cursor = Some(event.cursor);
                feed = eventually("a feed", async || chain.feed(&query).await.ok()).await;
            }
        }
        assert!(cuts > 0);
        seen
    };
    assert_eq!(json!(tokio::join!(read, sandbox.run(IMPORT, 0, "300 imported")).0), numbers);

    eventually("the command", async || command.output().contains(r#""n":299}"#).then_some(()))
        .await;
    command.terminate().await;
    let output = command.output();
    let events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    assert_eq!(Value::from_iter(events.skip(1).map(|it| it["details"]["n"].clone())), numbers);
}

#[tokio::test]
async fn an_import_knows_its_rows_whichever_of_their_values_are_erasable_or_erased() {
    let sandbox = Sandbox::open("").await;
    let file = "entity_id,event_type,driver,phone / T-1,loaded,Ann,a1 / T-2,loaded,Eve,e2";
    sandbox.import(file, "--erasable driver", 0, "2 imported").await;
    sandbox.run("event erase driver=Ann --reason asked --yes", 0, "finished").await;
    for flags in ["--erasable driver", "--erasable driver --erasable phone", ""] {
        sandbox.import(file, flags, 0, "0 imported, 2 already").await;
    }
    let shifted = "entity_id,event_type,driver,phone / T-1,loaded,Bob,a1 / T-1,loaded,Ann,a1";
    sandbox.import(shifted, "--erasable driver --skip-known-rows", 1, "values were erased").await;
    sandbox.run("event erase phone=e2 --dry-run", 0, "was not sent as erasable").await;
}
