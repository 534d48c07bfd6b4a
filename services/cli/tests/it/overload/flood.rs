//! Tests too many events, and requests that are too large.

use std::{env, sync::Arc, time::Duration};

use futures_util::{future::join_all, stream};
use selvage_client::grpc::dial;
use selvage_config::Tls;
use selvage_proto::{common::Envelope, orderer::atomic_broadcast_client::AtomicBroadcastClient};
use selvage_testkit::{PATIENCE, within};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::*;

const BULK_EVENTS: u64 = 1000;
/// An overloaded server starts to refuse events well within this time. If it does not, other work
/// on the machine made the measured rate too low, and the rate is doubled.
const REFUSAL_TIME: Duration = Duration::from_secs(10);
/// A server's caches fill within the first half of a flood that lasts this long. Its memory must be
/// flat from then on.
const FLAT_TIME: Duration = Duration::from_secs(120);

/// Sends a bulk request, and returns the number of accepted events. All others must be refused with
/// 503.
async fn bulk(server: &Server, body: &Arc<str>) -> u64 {
    let (status, answer) = server.post("events/bulk", body.to_string()).await.unwrap();
    let results = answer["results"].as_array().map_or(&[][..], Vec::as_slice);
    let mut refusals = results.iter().filter_map(|result| result.get("status_code"));
    assert!([200, 503].contains(&status) && refusals.all(|status| status == 503), "{answer}");
    answer["accepted"].as_u64().unwrap_or(0)
}

/// `SELVAGE_SECONDS` sets how long the flood lasts. In any case it continues until an event has
/// been refused.
#[tokio::test]
async fn ten_times_the_sustainable_rate_is_refused_in_part_and_nothing_accepted_is_lost() {
    let seconds = env::var("SELVAGE_SECONDS").map_or(1, |it| it.parse().expect("a number"));
    let time = Duration::from_secs(seconds);
    // The client has one thread, and the server has dozens. A client that fell behind for long would
    // open connections and not use them, and the server would close them as idle.
    let priority = if time >= FLAT_TIME { "renice -n 10 -p $$" } else { "" };
    let server = Arc::new(Server::start(priority).await);
    let event = |number| json!({"entity_id": format!("P-{number}"), "event_type": "e"});
    let body: Arc<str> = Value::from_iter((0..BULK_EVENTS).map(event)).to_string().into();

    let start = Instant::now();
    let patient = async |_| {
        let mut accepted = bulk(&server, &body).await;
        while start.elapsed() < time / 4 {
            accepted += bulk(&server, &body).await;
        }
        accepted
    };
    let sustained: u64 = join_all((0..2).map(patient)).await.into_iter().sum();
    let rate = sustained.max(1) as f64 / start.elapsed().as_secs_f64();

    let (start, mut requests, mut answers) = (Instant::now(), JoinSet::new(), Vec::new());
    let (mut due, mut is_refused, mut peaks) = (start, false, Vec::new());
    while !is_refused || start.elapsed() < time {
        assert!(start.elapsed() < time + PATIENCE, "nothing is refused");
        let doublings =
            if is_refused { 0 } else { start.elapsed().as_secs() / REFUSAL_TIME.as_secs() };
        due += Duration::from_secs_f64(BULK_EVENTS as f64 / ((10 << doublings) as f64 * rate));
        sleep_until(due).await;
        if start.elapsed().as_secs() >= 5 * (peaks.len() as u64 + 1) {
            peaks.push(server.process.peak_memory() / MIB);
        }
        let (server, body) = (Arc::clone(&server), Arc::clone(&body));
        requests.spawn(async move {
            let sent = Instant::now();
            (bulk(&server, &body).await, sent.elapsed())
        });
        while let Some(answer) = requests.try_join_next() {
            let answer = answer.unwrap();
            is_refused |= answer.0 < BULK_EVENTS;
            answers.push(answer);
        }
    }
    let lasted = start.elapsed();
    answers.extend(within("the answers", requests.join_all()).await);
    let accepted: u64 = answers.iter().map(|answer| answer.0).sum();
    let slowest = answers.iter().map(|answer| answer.1).max().unwrap();
    let offered = answers.len() as u64 * BULK_EVENTS;
    let factor = offered as f64 / lasted.as_secs_f64() / rate;
    println!("{rate:.0} events/s sustained; then {factor:.1} times that for {lasted:.1?}");
    println!("{accepted} of {offered} accepted, the others refused; slowest answer {slowest:.1?}");
    println!("peak MiB after each 5 s: {peaks:?}");
    if time >= FLAT_TIME {
        let (halfway, end) = (peaks[peaks.len() / 2], peaks[peaks.len() - 1]);
        assert!(end <= halfway * 11 / 10, "the memory is still growing");
    }

    server.commits(0).await;
    let stats = HTTP.get(format!("http://{}{CHAIN}/stats", server.rest)).send().await.unwrap();
    let stats: Value = stats.json().await.unwrap();
    // The chain also holds its first two entries, the test's first and last event, and any events
    // whose outcome was unknown.
    assert!(stats["total_events"].as_u64() >= Some(sustained + accepted + 4));
    server.assert_growth_below(900, "the flood");
}

#[tokio::test]
async fn input_past_a_limit_is_refused_by_name() {
    let server = Server::start("").await;
    let with = |field: &str| format!(r#"{{"entity_id": "P", "event_type": "e", {field}}}"#);
    for (path, body, status, limit) in [
        ("events", event(MIB), 413, "1048576 bytes"),
        ("events/bulk", event(8 * MIB), 413, "8388608 bytes"),
        ("events/bulk", format!("[{}0]", "0,".repeat(MIB)), 422, "1000"),
        ("events", with(&format!(r#""details": {{"a": {}}}"#, "[".repeat(MIB / 2))), 422, "JSON"),
        (
            "events",
            with(&format!(r#""details": {}0{}"#, r#"{"a":"#.repeat(99), "}".repeat(99))),
            422,
            "10 levels",
        ),
        ("events", with(&format!(r#""details": {{"a": {}}}"#, "9".repeat(MIB / 2))), 422, "1000"),
        ("events", with(&format!(r#""event_id": "{}""#, "x".repeat(MIB / 2))), 422, "256"),
        ("events?timeout=121", event(0), 422, "120"),
    ] {
        let (found, answer) = server.post(path, body).await.unwrap();
        let answer = answer.to_string();
        assert!(found == status && answer.contains(limit) && answer.len() < 2000, "{answer:.2000}");
    }
    let vast = Envelope { payload: vec![0; 9 * MIB].into(), ..Envelope::default() };
    let mut client = AtomicBroadcastClient::new(dial(server.grpc, &Tls::default()));
    let answer =
        async { client.broadcast(stream::iter([vast])).await?.into_inner().message().await };
    assert!(answer.await.unwrap_err().message().contains("the limit is: 8388608 bytes"));
    server.commits(0).await;
    server.assert_growth_below(256, "input past the limits");
}
