//! Tests `selvage event forward` against a receiver that uses the reference libraries of Standard
//! Webhooks and CloudEvents.

mod rig;

use std::fs;

use axum::{Router, http::Uri};
use selvage_client::rest::{FeedQuery, NewEvent, Status, Wait};
use selvage_identity::{Authority, Validity};
use selvage_serve::Listener;
use selvage_testkit::eventually;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::watch;

use self::rig::{Rig, SECRET, ends, prints};
use crate::service::HTTP;

/// Returns the ids of the events in `requests`, separated by spaces.
fn ids(requests: &[Value]) -> String {
    let ids = requests.iter().map(|request| request["data"]["event_id"].as_str().unwrap());
    ids.collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn each_event_arrives_whole_as_a_signed_cloudevent_and_the_url_is_never_shown() {
    let rig = Rig::new();
    let authority = Authority::new("receiver", Validity::unlimited());
    let leaf = authority.issue_tls(&["localhost"], Validity::unlimited()).unwrap();
    rig.write("ca.pem", authority.certificate_pem());
    rig.write("leaf.pem", &(leaf.certificate_pem + &leaf.key_pem));
    let (_dev, _receiver) = (rig.dev("data").await, rig.receiver(&["leaf.pem"]).await);
    let port = rig.receiver_port;
    rig.write("url", &format!("https://erp:hunter2@localhost:{port}/hunter2?token=hunter2\n"));
    // The receiver knows only the second of the two secrets.
    rig.write("secret", &format!("whsec_{}\n{SECRET}\n", "A".repeat(32)));

    let details = r#"{"kg":412.50,"big":123456789012345678901234567890,"note":"a\u0000b"}"#;
    let (entity, kind) = ("Kho lạnh 📦\r\nX-Injected: 1", "a.b\n\"c\"");
    let event = NewEvent::new(entity, kind).id("erp.4711");
    rig.settle(event.details(&RawValue::from_string(details.into()).unwrap()).unwrap()).await;

    let mut distrustful = rig.forwarder("--data hook --log-level trace");
    let status = rig.error("certificate").await;
    assert!(distrustful.terminate().await.success());
    let forwarder = rig.forwarder("--data hook --log-level trace --to-ca-cert ca.pem");
    let [request] = &rig.take_requests(1).await[..] else { panic!("one request is expected") };

    let exported = rig.run("event export", 0, "erp.4711").await;
    assert!(exported.contains(details));
    let body = request["body"].as_str().unwrap();
    assert!(body.ends_with(&format!(r#""data":{}}}"#, exported.trim_end())), "{body}");
    assert_eq!(request["specversion"], "1.0");
    assert_eq!(request["source"], "/selvage/chains/default");
    assert_eq!(request["type"], "dev.selvage.event.committed");
    assert_eq!(request["subject"], "Kho lạnh 📦\u{FFFD}\u{FFFD}X-Injected: 1");
    assert_eq!(request["eventtype"], "a.b\u{FFFD}\"c\"");
    let time: jiff::Timestamp = request["time"].as_str().unwrap().parse().unwrap();
    let recorded = request["data"]["timestamp"].as_f64().unwrap();
    assert_eq!(time.as_microsecond(), (recorded * 1e6).round() as i64);
    assert!(!request["id"].as_str().unwrap().contains('.'));
    assert_eq!(request["path"], "/hunter2?token=hunter2");
    assert_eq!(request["headers"]["authorization"], "Basic ZXJwOmh1bnRlcjI=");
    assert_eq!(request["headers"]["x-injected"], Value::Null);

    let metrics = rig.page("metrics").await.unwrap();
    let shown = [status.to_string(), metrics, distrustful.output(), forwarder.output()].concat();
    assert!(shown.contains(&format!("to https://localhost:{port}")));
    for secret in ["hunter2", "ZXJwOmh1bnRlcjI", &SECRET[6..]] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn filters_select_as_the_feeds_do_and_a_conflict_never_looks_committed() {
    let rig = Rig::new();
    let (_dev, _receiver) = (rig.dev("data").await, rig.receiver(&[]).await);
    for (id, entity, kind) in
        [("a", "P-1", "in"), ("b", "P-10", "out"), ("c", "Q-1", "in"), ("d", "R-1", "lost")]
    {
        rig.settle(NewEvent::new(entity, kind).id(id)).await;
    }
    assert_eq!(rig.settle(NewEvent::new("P-1", "in").id("x").if_new()).await, Status::Conflict);

    for (index, (arguments, expected)) in [
        ("", "a b c d"),
        ("--status any", "a b c d x"),
        ("--status conflict", "x"),
        ("--status ordered", "a b c d x"),
        ("--entity-id P-1", "a"),
        ("--entity-id P-10 --entity-id R-1", "b d"),
        ("--entity-prefix P- --entity-prefix R- --event-type in --event-type lost", "a d"),
        ("--entity-prefix P- --event-type out", "b"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut forwarder = rig.forwarder(&format!("--data hook-{index} {arguments}"));
        let requests = rig.take_requests(expected.split(' ').count()).await;
        assert_eq!(ids(&requests), expected, "{arguments}");
        for request in requests {
            let status = match request["data"]["event_id"].as_str() {
                _ if arguments.contains("ordered") => "ordered",
                Some("x") => "conflict",
                _ => "committed",
            };
            assert_eq!(request["type"], format!("dev.selvage.event.{status}"));
        }
        forwarder.kill().await;
    }
}

#[tokio::test]
async fn delivery_is_in_order_and_complete_whichever_process_fails() {
    let rig = Rig::new();
    let (mut dev, mut receiver) = (rig.dev("data").await, rig.receiver(&[]).await);
    rig.commit("a b c").await;
    rig.write("answers", "204\n500\n307 location /moved\n200\n429 retry-after 3\nhang\ncrash\n204");
    let mut forwarder = rig.forwarder("--data hook --timeout 2s");
    receiver.wait().await;
    let requests = rig.requests(7).await;
    assert_eq!(ids(&requests), "a b b b c c c");
    assert!(requests.iter().all(|request| request["path"] == "/hook"));
    let at = |index: usize| requests[index]["at"].as_f64().unwrap();
    assert!(at(5) - at(4) >= 3.0, "Retry-After was ignored");
    assert_eq!(requests[4]["body"], requests[5]["body"]);
    let signed_at = |index: usize| &requests[index]["headers"]["webhook-timestamp"];
    assert_ne!(signed_at(4), signed_at(5));
    assert_ne!(requests[3]["id"], requests[4]["id"]);
    assert!(forwarder.output().contains("redirects are not followed"));

    // The receiver is down, and the forwarder is killed while it waits to deliver `c`.
    forwarder.kill().await;
    rig.commit("d").await;
    let mut forwarder = rig.forwarder("--data hook");
    let status = rig.error("no answer").await;
    assert_eq!(status["lag_blocks"], 2);
    assert!(status["lag_seconds"].as_u64() >= Some(3), "{status}");
    let metrics = rig.page("metrics").await.unwrap();
    let series = |name| metrics.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(series("forward_lag_blocks").ends_with(" 2"), "{metrics}");
    assert!(series("forward_failing").ends_with(" 1"), "{metrics}");
    ends(rig.spawn("event forward --to-file url --secret-file secret --data hook"), 1, "hook")
        .await;

    let _receiver = rig.receiver(&[]).await;
    let requests = rig.take_requests(9).await;
    assert_eq!(ids(&requests[7..]), "c d");
    assert_eq!(requests[6]["id"], requests[7]["id"]);

    dev.kill().await;
    rig.error("cannot read the feed").await;
    let _dev = rig.dev("data").await;
    rig.commit("e").await;
    assert_eq!(ids(&rig.take_requests(1).await), "e");

    // The receiver has `f`, but the forwarder is killed before it learns that.
    rig.write("answers", "hang\n204\n410\n204");
    rig.commit("f g").await;
    rig.requests(1).await;
    forwarder.kill().await;
    ends(rig.forwarder("--data hook"), 1, "410 Gone").await;
    let _forwarder = rig.forwarder("--data hook");
    assert_eq!(ids(&rig.take_requests(4).await), "f f g g");
}

#[tokio::test]
async fn a_forwarder_that_is_killed_under_load_skips_no_event() {
    const EVENTS: usize = 600;
    let rig = Rig::new();
    let (_dev, _receiver) = (rig.dev("data").await, rig.receiver(&[]).await);
    let event = |n: usize| NewEvent::new(format!("P-{}", n % 7), "moved").id(n.to_string());
    rig.chain().submit_bulk(&Vec::from_iter((0..EVENTS).map(event)), None).await.unwrap();
    rig.settle(event(EVENTS - 1)).await;
    for count in [50, 300, 550] {
        let mut forwarder = rig.forwarder("--data hook");
        rig.requests(count).await;
        forwarder.kill().await;
    }
    let _forwarder = rig.forwarder("--data hook");
    rig.settle(event(EVENTS)).await;
    let last = format!(r#""event_id": "{EVENTS}""#);
    let log = || fs::read_to_string(rig.path().join("requests")).unwrap();
    eventually("the last event", async || log().contains(&last).then_some(())).await;

    let mut next = 0;
    for number in ids(&rig.take_requests(EVENTS).await).split(' ') {
        let number: usize = number.parse().unwrap();
        assert!(number <= next, "{number} came before {next}");
        next = number + 1;
    }
    assert_eq!(next, EVENTS + 1);
}

#[tokio::test]
async fn a_dead_receiver_holds_no_feed_slot() {
    let rig = Rig::new();
    let _dev = rig.dev("data").await;
    // The backlog is larger than a connection's buffers, so the server cannot finish the stream.
    let details = json!({"filler": "x".repeat(1_000_000)});
    for n in 0..12 {
        let event = NewEvent::new("P-1", "moved").id(n.to_string()).details(&details).unwrap();
        rig.chain().submit(&event, None).await.unwrap();
    }
    rig.commit("last").await;
    let _forwarder = rig.forwarder("--data hook");
    rig.error("no answer").await;

    let query = FeedQuery { cursor: Some("now".into()), follow: true, ..FeedQuery::default() };
    let mut feeds = Vec::new();
    for _ in 0..128 {
        feeds.push(eventually("a slot", async || rig.chain().feed(&query).await.ok()).await);
    }
    assert_eq!(rig.chain().feed(&query).await.unwrap_err().status(), Some(503));
}

#[tokio::test]
async fn a_requested_cursor_takes_effect_once_and_a_fork_stops_delivery() {
    let rig = Rig::new();
    let (mut dev, _receiver) = (rig.dev("old").await, rig.receiver(&[]).await);
    rig.commit("before").await;
    let forwarder = prints(rig.forwarder("--data hook --cursor now"), "starting after").await;
    assert_eq!(ids(&rig.take_requests(0).await), "");
    drop(forwarder);
    rig.commit("kept").await;
    rig.run("chain backup backup", 0, "verified").await;
    rig.commit("lost").await;
    ends(rig.forwarder("--data hook --cursor 1.2.mistyped"), 1, "refuses the cursor").await;
    let forwarder = rig.forwarder("--data hook --cursor now");
    let old = rig.take_requests(2).await;
    assert_eq!(ids(&old), "kept lost");

    dev.kill().await;
    let restore = "chain restore --identity old/default/identity --data new --from backup";
    rig.run(&format!("{restore} --allow-fork"), 0, "").await;
    let _dev = rig.dev("new").await;
    rig.commit("new newer newest").await;
    let parting = old[0]["cursor"].as_str().unwrap();
    ends(forwarder, 1, parting).await;
    ends(rig.forwarder("--data hook --cursor now"), 1, "--cursor").await;
    assert_eq!(ids(&rig.requests(0).await), "");

    let _forwarder = rig.forwarder(&format!("--data hook --cursor {parting}"));
    let new = rig.take_requests(4).await;
    assert_eq!(new[0]["eventtype"], "restore");
    assert_eq!(ids(&new[1..]), "new newer newest");
    assert!(new.iter().all(|request| request["id"] != old[1]["id"]));
}

#[tokio::test]
async fn an_event_that_arrives_just_after_the_cursor_is_checked_is_delivered() {
    let rig = Rig::new();
    let (_dev, _receiver) = (rig.dev("data").await, rig.receiver(&[]).await);
    rig.commit("before").await;
    // This proxy holds back the request for the chain's newest block until the event has committed.
    let (server_port, (release, released)) = (rig.server_port, watch::channel(false));
    let proxy = async move |uri: Uri| {
        if !uri.path().contains("/default/") {
            released.clone().wait_for(|it| *it).await.unwrap();
        }
        let response = HTTP.get(format!("http://127.0.0.1:{server_port}{uri}")).send().await;
        response.unwrap().bytes().await.unwrap()
    };
    let listener = Listener::bind(&Default::default()).await.unwrap();
    let arguments = format!("--data hook --cursor now --url http://{}", listener.address());
    tokio::spawn(listener.serve_http(Router::new().fallback(proxy), Default::default()));

    let _forwarder = prints(rig.forwarder(&arguments), "starting after").await;
    rig.commit("late").await;
    release.send_replace(true);
    assert_eq!(ids(&rig.take_requests(1).await), "late");
}

#[tokio::test]
async fn a_wider_filter_does_not_deliver_events_that_were_filtered_out_before() {
    let rig = Rig::new();
    let (_dev, _receiver) = (rig.dev("data").await, rig.receiver(&[]).await);
    rig.commit("a b c").await;
    let mut forwarder = rig.forwarder("--data hook --entity-id b");
    assert_eq!(ids(&rig.take_requests(1).await), "b");
    forwarder.kill().await;
    rig.commit("d").await;
    let _forwarder = rig.forwarder("--data hook");
    assert_eq!(ids(&rig.take_requests(1).await), "d");
}

#[tokio::test]
async fn a_chain_without_a_committer_is_reported_and_loses_no_event() {
    let rig = Rig::new();
    let settings = json!({
        "server": {"endpoint": "127.0.0.1:0"},
        "monitoring": {"endpoint": "127.0.0.1:0"},
        "rest": {"endpoint": format!("127.0.0.1:{}", rig.server_port)},
        "batching": {"batch-timeout": "100ms"},
    });
    rig.write("ordering.yaml", &settings.to_string());
    rig.run("chain init --config ordering.yaml", 0, "").await;
    let _ordering = rig.spawn("start ordering --config ordering.yaml");
    let (_receiver, event) = (rig.receiver(&[]).await, NewEvent::new("P-1", "moved").id("a"));
    eventually("a block", async || {
        rig.chain().submit(&event, Some(Wait::Ordered)).await.ok()?.block
    })
    .await;

    let mut forwarder = rig.forwarder("--data hook");
    rig.error("no Committer").await;
    assert!(forwarder.terminate().await.success());
    let _forwarder = rig.forwarder("--data hook --status ordered");
    assert_eq!(ids(&rig.take_requests(1).await), "a");
}

#[tokio::test]
async fn bad_arguments_are_named_without_showing_a_secret() {
    let rig = Rig::new();
    rig.write("weak", "whsec_hunter2");
    rig.write("database", "postgres://erp:hunter2@127.0.0.1/erp");
    let to = format!("--to http://erp:hunter2@127.0.0.1:{}/", rig.receiver_port);
    for (arguments, code, words) in [
        (&*format!("{to} --secret-file secret"), 1, "use --to-file"),
        ("--to-file database --secret-file secret", 1, "URL should be like"),
        ("--to-file url --secret-file weak", 1, "24 to 64 random bytes"),
        ("--to-file url --secret-file whsec_hunter2", 1, "cannot read the file of --secret-file"),
        ("--to-file url --secret-file secret --to-ca-cert weak", 1, "receiver's CA"),
        ("--secret-file secret", 2, "--to"),
    ] {
        let output = rig.run(&format!("event forward --data hook {arguments}"), code, words).await;
        assert!(!output.contains("hunter2"), "{output}");
    }
    fs::create_dir(rig.path().join("hook")).unwrap();
    rig.write("hook/cursor", "not what a forwarder writes");
    ends(rig.forwarder("--data hook"), 1, "cannot keep the cursor").await;
}
