//! Each documented rule and limit, on both stores.

use selvage_api::{EntityState, EventSummary, SearchAccess, SearchContext, SearchPage};
use selvage_config::{Endpoint, History, Interval};
use selvage_event::condition::Matches;
use selvage_history::Error;
use selvage_ledger::Status;
use selvage_serve::Listener;
use selvage_testkit::{eventually, on_both_stores};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    chain::{Chain, DAY, Entry, MARCH, SECOND, entry, seconds},
    service::{Answer, Fixture, HTTP, settings},
    sidecar::Sidecar,
};

on_both_stores!(Fixture::start;
    typed_value_matches_equal_strings_literals_and_numbers,
    windows_of_erasable_matches_add_up_to_the_whole_answer,
    times_select_by_occurrence_or_by_recording,
    bad_requests_name_their_cause,
    extreme_events_are_found_and_pages_end_by_size,
    summary_has_at_most_ten_thousand_counts,
    common_prefix_is_found_without_its_lists,
    restricted_client_sees_only_its_party,
    answer_covers_exactly_the_chains_height_or_says_how_far_it_lags,
    as_of_follows_a_corrected_clock_and_ignores_a_signers_time,
    index_of_a_fork_another_chain_or_another_namespace_is_rebuilt,
);

async fn typed_value_matches_equal_strings_literals_and_numbers(mut fixture: Fixture) {
    let values = [r#""007""#, "7", r#""7""#, "7.0", r#""7.0""#, "true", r#""true""#, "null"];
    let events = values.iter().enumerate().map(|(id, it)| entry(id, format!(r#"{{"lot":{it}}}"#)));
    fixture.commit(&events.collect::<Vec<_>>());
    fixture.commit(&[
        entry("nested", r#"{"items":[{"sku":"A1","t":[1,9]},[{"sku":"B2"}]],"lot":{}}"#),
        entry("odd", r#"{"a.b":1,"a":{"gt":2},"gt":3,"~":""}"#),
        Entry { status: Status::MVCC_CONFLICT, ..entry("lost", r#"{"lot":"007"}"#) },
    ]);
    for (query, ids) in [
        ("details.lot=007", "0"),
        ("details.lot=007&status=any", "0 lost"),
        ("details.lot=007&status=conflict&status=committed&order=desc", "lost 0"),
        ("details.lot=7", "1 2 3"),
        ("details.lot=7.0", "1 3 4"),
        ("details.lot=true", "5 6"),
        ("details.lot=null", "7"),
        ("details.lot.gte=7", "1 3"),
        ("details.lot.gt=7", ""),
        ("details.items.sku=A1&details.items.sku=C3", "nested"),
        ("details.items.sku=B2", "nested"),
        ("details.sku=A1", ""),
        ("details.items.t.gt=5&details.items.t.lt=2", "nested"),
        ("details.a~.b=1&details.a.~gt=2&details.a.~gt.gt=1&details.gt=3&details.~~=", "odd"),
        ("details.a.b=1", ""),
        ("details.a.gt=1", ""),
        ("latest=true", "odd"),
    ] {
        assert_eq!(fixture.get(&format!("events?{query}")).await.ids(), ids, "{query}");
    }
}

async fn times_select_by_occurrence_or_by_recording(mut fixture: Fixture) {
    let occurred = |id, time: &str| Entry { occurred_at: Some(time.into()), ..entry(id, "{}") };
    fixture.commit(&[
        entry("plain", "{}"),
        occurred("eve", r#""2026-03-01T01:59:59.999999+02:00""#),
        occurred("next", r#""2026-03-02T00:00:00Z""#),
        // Release 0.1.0 accepted these.
        occurred("old", "-1.5"),
        occurred("ancient", r#""-009000-01-01T00:00:00Z""#),
    ]);
    for (query, ids) in [
        ("from=2026-03-01&to=2026-03-02", "plain"),
        ("from=2026-03-01T02:00:00%2B02:00&to=9999-12-31", "plain next"),
        ("from=2026-03-02&from=2026-02-28", "plain eve next"),
        ("from=1969-12-31&to=1970-01-01", "old"),
        ("to=2026-03-01", "eve old ancient"),
        ("from=2026-03-01&to=2026-03-01", ""),
        ("recorded_from=1772323200&recorded_to=2026-03-02&limit=2", "plain eve"),
        ("recorded_to=2026-03-01", ""),
    ] {
        assert_eq!(fixture.get(&format!("events?{query}")).await.ids(), ids, "{query}");
    }
    let summary: EventSummary = fixture.get("summary?from=1969-01-01&to=1971-01-01").await.ok();
    assert_eq!((&*summary.interval, summary.buckets[0].start), ("day", -86_400));
}

async fn bad_requests_name_their_cause(fixture: Fixture) {
    let conditions = |count| format!("events?limit=1000{}", "&details.a=1".repeat(count));
    assert_eq!(fixture.get(&conditions(100)).await.ids(), "");
    for (path, words) in [
        (&*conditions(101), "at most 100 conditions"),
        ("events?entityid=P", "entityid: Unknown parameter; the nearest known one is 'entity_id'"),
        ("events?lot=007", "as in 'details.lot=007'"),
        ("events?limit=1001", "limit: Input should be an integer from 1 to 1000"),
        ("events?limit=0", "from 1 to 1000"),
        ("events?limit=1&limit=2", "appears twice"),
        ("events?order=up", "'asc' or 'desc'"),
        ("events?status=rejected", "'committed', 'conflict'"),
        ("events?latest", "'true' or 'false'"),
        ("events?entity_id=", "not empty"),
        ("events?from=", "from: Input should be a date"),
        ("events?from=20260301", "a date such as"),
        ("events?to=2026-02-30", "to: Input should be a date"),
        ("events?from=2026-03-01T10:00:00+02:00", "write + as %2B"),
        ("events?from=2026-03-02&to=2026-03-01", "earlier than 'from'"),
        ("events?details.t.gt=warm", "details.t.gt: Input should be a number"),
        ("events?details.a~b=1", "a tilde as '~~'"),
        ("events?cursor=abc", "next_cursor"),
        ("summary?limit=1", "Unknown parameter"),
        ("summary?interval=week", "'hour' or 'day'"),
        ("entities/P?asof=1", "'as_of'"),
        ("entities/P?as_of=", "a date such as"),
        ("entities/P?as_of_block=", "not empty"),
        ("entities/P?as_of_block=-1", "an integer"),
        ("entities/P?as_of_block=1", "at most 0, the chain's last block"),
        ("entities/P?as_of_block=0&as_of=2026-03-01", "either"),
    ] {
        assert_eq!(fixture.get(path).await.refusal(422, words)["detail"][0]["loc"][0], "query");
    }
    let huge = u64::MAX;
    fixture.get(&format!("events?cursor={huge}.{huge}.00000000")).await.refusal(409, "cursor");
    fixture.get(&format!("entities/{}", "x".repeat(5000))).await.refusal(404, "no committed");

    let url = format!("http://{}/api/ledger/chains/default/events", fixture.service.address);
    let response = HTTP.get(url).send().await.unwrap();
    let answer = Answer(response.status().as_u16(), response.text().await.unwrap());
    answer.refusal(400, SearchContext::HEADER);

    let metrics = selvage_telemetry::metrics::page();
    for name in [r#"history_requests_total{route="summary"}"#, "history_lag_blocks"] {
        assert!(metrics.contains(name), "{metrics}");
    }
}

async fn extreme_events_are_found_and_pages_end_by_size(mut fixture: Fixture) {
    let keys =
        |count: usize| (0..count).map(|key| format!(r#""k{key}":{key}"#)).collect::<Vec<_>>();
    let (digits, entity) = ("9".repeat(1000), "\u{10ffff}".repeat(512));
    fixture.commit(&[
        entry("indexed", format!("{{{}}}", keys(10_000).join(","))),
        entry("unindexed", format!("{{{}}}", keys(10_001).join(","))),
        entry("series", json!({"lot": "007", "readings": Vec::from_iter(0..10_080)})),
        entry("deep", format!("{}1{}", r#"{"a":"#.repeat(10), "}".repeat(10))),
        entry("long-key", json!({"x".repeat(500_000): Vec::from_iter(0..3000)})),
        Entry { entity: entity.clone(), ..entry("huge", format!(r#"{{"n":{digits}}}"#)) },
    ]);
    let large = |id| entry(id, json!({"text": "\0".repeat(10) + &"x".repeat(1 << 20), "large": 1}));
    fixture.commit(&(0..10).map(large).collect::<Vec<_>>());
    for (query, ids) in [
        ("details.k9999=9999", "indexed unindexed"),
        ("details.k10000.gt=0", "unindexed"),
        ("details.readings=10079&details.readings.gt=10078&details.lot=007", "series"),
        ("details.readings=10080", ""),
        ("details.a.a.a.a.a.a.a.a.a.a=1", "deep"),
        (&format!("details.n.gt={}8", &digits[1..]), "huge"),
        (&format!("details.n.gt={digits}"), ""),
        (&format!("entity_id={entity}"), "huge"),
        ("entity_prefix=\u{10ffff}", "huge"),
    ] {
        assert_eq!(fixture.get(&format!("events?{query}")).await.ids(), ids, "{query}");
    }
    let first = fixture.get("events?details.large=1").await;
    assert_eq!(first.ids(), "0 1 2 3 4 5 6 7");
    let cursor = first.ok::<SearchPage>().next_cursor.unwrap();
    assert_eq!(fixture.get(&format!("events?details.large=1&cursor={cursor}")).await.ids(), "8 9");
    assert_eq!(fixture.get("entities/-?id=P").await.ok::<EntityState>().version, 14);
}

async fn summary_has_at_most_ten_thousand_counts(mut fixture: Fixture) {
    let hourly = |hour: i64| Entry { recorded_at: MARCH + hour * DAY / 24, ..entry(hour, "{}") };
    fixture.commit(&(0..10_001).map(hourly).collect::<Vec<_>>());
    fixture.get("summary?interval=hour").await.refusal(422, "at most 10000 counts");
    let path = format!("summary?interval=hour&from={}", seconds(MARCH + 1));
    assert_eq!(fixture.get(&path).await.ok::<EventSummary>().buckets.len(), 10_000);

    let hurry = async |config: &mut History| config.query_timeout = Interval::millis(1);
    let fixture = fixture.restart(hurry).await;
    let refusal = fixture.get("summary?entity_prefix=P").await.refusal(422, "time limit of 1ms");
    assert_eq!(refusal["time_limit_seconds"], 0.001);
}

async fn common_prefix_is_found_without_its_lists(mut fixture: Fixture) {
    let single = |id: u32| Entry { entity: format!("P-{id:05}"), ..entry(id, "{}") };
    fixture.commit(&(0..17_000).map(single).collect::<Vec<_>>());
    fixture.commit(&[Entry { entity: "Q".into(), ..entry("other", "{}") }]);
    assert_eq!(fixture.get("events?entity_prefix=P&order=desc&limit=2").await.ids(), "16999 16998");
    let prefixes = "summary?entity_prefix=P-01&entity_prefix=P-16&entity_prefix=P-169";
    assert_eq!(fixture.get(prefixes).await.ok::<EventSummary>().total, 2000);
}

async fn restricted_client_sees_only_its_party(mut fixture: Fixture) {
    let by = |id, name, organisation| Entry { submitted_by: name, organisation, ..entry(id, "{}") };
    fixture.commit(&[
        by("system", None, None),
        by("erp-acme", Some("erp"), Some("acme")),
        by("wms-acme", Some("wms"), Some("acme")),
        by("erp-rival", Some("erp"), Some("rival")),
        by("erp", Some("erp"), None),
        by("odd", Some("é\u{7f}\n"), None),
    ]);
    for (name, organisation, query, ids) in [
        ("wms", Some("acme"), "", "erp-acme wms-acme"),
        ("erp", Some("acme"), "", "erp-acme wms-acme erp"),
        ("wms", Some("acme"), "organisation=rival", ""),
        ("wms", None, "status=any", "wms-acme"),
        ("acme", None, "", ""),
        ("é\u{7f}\n", None, "", "odd"),
    ] {
        let access =
            SearchAccess::Party { name: name.into(), organisation: organisation.map(Into::into) };
        let context = SearchContext { access, ..fixture.chain.context() };
        let get = async |path: &str| fixture.service.get(&context, path).await;
        assert_eq!(get(&format!("events?{query}")).await.ids(), ids, "{name}");
        let summary: EventSummary = get(&format!("summary?{query}")).await.ok();
        assert_eq!(summary.total as usize, ids.split_whitespace().count());
        for path in ["entities/P", "entities/absent", "events?latest=true", "summary?latest=true"] {
            get(path).await.refusal(403, "the scope 'chains'");
        }
    }
}

async fn windows_of_erasable_matches_add_up_to_the_whole_answer(mut fixture: Fixture) {
    // The digest that starts with `A` has only zero bits, and is the one that matches.
    let hidden = |start: char| format!(r#"{{"who":{{"_sd":"{start}{}"}}}}"#, "A".repeat(42));
    let of = |id: &str, details: String| Entry { entity: id[..1].into(), ..entry(id, details) };
    let (first, others) =
        (fixture.chain.context().height, (0..5000).map(|it| entry(it, hidden('B'))));
    fixture.commit(&[of("a1", hidden('A')), of("b1", hidden('A')), of("c1", hidden('B'))]);
    fixture.commit(&others.collect::<Vec<_>>());
    fixture.commit(&[of("d1", r#"{"who":"Ann"}"#.into())]);
    fixture.commit(&[of("a2", hidden('A')), of("e1", hidden('A'))]);
    let (context, address) = (fixture.chain.context(), fixture.service.address);
    for (query, expected) in [("", "a1 b1 d1 a2 e1"), ("&latest=true", "b1 d1 a2 e1")] {
        for (order, width) in [("asc", 1), ("desc", 1), ("asc", 3), ("desc", 3)] {
            let (mut ids, mut cursor) = (Vec::new(), None::<String>);
            loop {
                let next = cursor.as_deref().map(|it| SearchContext::next_block(it).unwrap());
                let window = match (order, next.map_or(context.height, |next| next + 1)) {
                    ("desc", end) => end.saturating_sub(width).max(first)..end,
                    // The first of the narrow windows ends before the chain's first event.
                    _ => next.unwrap_or(0)..next.unwrap_or(0) + width,
                };
                let window = if window.start == first { 0..window.end } else { window };
                let blocks = [first, first + 3].into_iter().filter(|it| window.contains(it));
                let blocks = Vec::from_iter(blocks);
                let matches = Matches::new(vec![0; blocks.len()], blocks);
                let context = SearchContext { window: Some(window), ..context.clone() };
                let at = cursor.map(|it| format!("&cursor={it}")).unwrap_or_default();
                let path = format!("events?details.who=Ann{query}&order={order}&limit=1{at}");
                let request =
                    HTTP.post(format!("http://{address}/api/ledger/chains/default/{path}"));
                let request = request.header(SearchContext::HEADER, context.to_header());
                let response = request.body(Matches::encode(&[matches])).send().await.unwrap();
                let answer = Answer(response.status().as_u16(), response.text().await.unwrap());
                ids.extend(Some(answer.ids()).filter(|id| !id.is_empty()));
                cursor = answer.ok::<SearchPage>().next_cursor;
                if cursor.is_none() {
                    break;
                }
            }
            if order == "desc" {
                ids.reverse();
            }
            assert_eq!(ids.join(" "), expected, "{query} {order} {width}");
        }
    }
}

async fn answer_covers_exactly_the_chains_height_or_says_how_far_it_lags(mut fixture: Fixture) {
    fixture.commit(&[entry("first", "{}")]);
    let earlier = fixture.chain.clone();
    // The chain has this block, and the sidecar gets it only after the search has begun.
    fixture.chain.push(&[entry("second", "{}")]);
    let publish = async {
        fixture.service.get(&earlier.context(), "events").await;
        fixture.sidecar.publish(&fixture.chain);
    };
    assert_eq!(tokio::join!(fixture.get("events"), publish).0.ids(), "first second");
    assert_eq!(fixture.service.get(&earlier.context(), "events?latest=true").await.ids(), "first");
    let summary: EventSummary = fixture.service.get(&earlier.context(), "summary").await.ok();
    assert_eq!(summary.total, 1);

    // A sidecar that is being rebuilt has fewer blocks than the index, which stays in use.
    fixture.sidecar.publish(&earlier);
    let hurry = async |config: &mut History| config.catch_up_timeout = Interval::millis(50);
    let mut fixture = fixture.restart(hurry).await;
    assert_eq!(fixture.get("events").await.ids(), "first second");
    fixture.chain.push(&[]);
    fixture.chain.push(&[entry("third", "{}")]);
    for path in ["events", "summary", "entities/P"] {
        let refusal = fixture.get(path).await.refusal(503, "2 blocks behind");
        let numbers = ["indexed_height", "chain_height", "lag_blocks"].map(|name| &refusal[name]);
        assert_eq!(json!(numbers), json!([3, 5, 2]));
    }
    fixture.sidecar.publish(&fixture.chain);
    assert_eq!(fixture.get_when_available("events").await.ids(), "first second third");
}

async fn as_of_follows_a_corrected_clock_and_ignores_a_signers_time(mut fixture: Fixture) {
    let at = |second: i64| MARCH + second * SECOND;
    for (recorded, sealed, is_signed) in
        [(10, 10, false), (9000, 9000, false), (20, 20, false), (5, 30, true)]
    {
        let event = Entry { recorded_at: at(recorded), is_signed, ..entry(recorded, "{}") };
        fixture.chain.push_sealed_at(at(sealed), &[event]);
        fixture.sidecar.publish(&fixture.chain);
        fixture.get("entities/P").await.ok::<EntityState>();
    }
    let as_of = async |micros| fixture.get(&format!("entities/P?as_of={}", seconds(micros))).await;
    as_of(at(10) - 1).await.refusal(404, "at that time");
    for (second, version) in [(10, 0), (19, 0), (20, 2), (29, 2), (30, 3), (9999, 3)] {
        assert_eq!(as_of(at(second)).await.ok::<EntityState>().version, version, "{second}");
    }
}

async fn index_of_a_fork_another_chain_or_another_namespace_is_rebuilt(mut fixture: Fixture) {
    fixture.commit(&[entry("kept", "{}")]);
    let backup = fixture.chain.clone();
    fixture.commit(&[entry("lost", "{}"), entry("also-lost", "{}")]);
    let cursor = fixture.get("events?limit=2").await.ok::<SearchPage>().next_cursor.unwrap();

    fixture.chain = backup;
    assert_eq!(fixture.get("events").await.ids(), "kept");
    fixture.chain.push(&[entry("forked", "{}"), entry("also-forked", "{}")]);
    fixture.get("events").await.refusal(503, "another block 2");
    fixture.sidecar.publish(&fixture.chain);
    assert_eq!(fixture.get_when_available("events").await.ids(), "kept forked also-forked");
    fixture.get(&format!("events?cursor={cursor}")).await.refusal(409, "block 2 is not on");

    fixture.chain = Chain::new("stranger");
    fixture.commit(&[entry("foreign", "{}")]);
    assert_eq!(fixture.get_when_available("events").await.ids(), "foreign");

    let fixture = fixture.restart(async |it: &mut History| it.namespace = "other".into()).await;
    let is_empty =
        async || fixture.get_when_available("events").await.ids().is_empty().then_some(());
    eventually("the rebuild", is_empty).await;
}

#[tokio::test]
async fn block_with_too_many_terms_for_one_batch_is_indexed_whole_in_several() {
    let directory = tempfile::tempdir().unwrap();
    let mut fixture = Fixture::start(selvage_config::Database::embedded(directory.path())).await;
    // Each event has 10,000 terms, so the first batch ends after 50 of them.
    let tags = Vec::from_iter((0..9999).map(|tag| format!("t{tag}")));
    let tagged = |id| entry(id, json!({"lot": format!("L{id}"), "tags": tags}));
    fixture.commit(&(0..52).map(tagged).collect::<Vec<_>>());
    let lots = "events?details.lot=L49&details.lot=L50&details.lot=L51&details.tags=t9998";
    assert_eq!(fixture.get_when_available(lots).await.ids(), "49 50 51");
    assert_eq!(fixture.get("summary").await.ok::<EventSummary>().total, 52);
    assert_eq!(fixture.get("entities/P").await.ok::<EntityState>().version, 51);
}

#[tokio::test]
async fn listener_beyond_loopback_is_refused_without_named_clients() {
    let (directory, sidecar) = (tempfile::tempdir().unwrap(), Sidecar::start().await);
    let database = selvage_config::Database::embedded(directory.path());
    let mut config = settings(database, sidecar.endpoint.clone());
    config.server.endpoint = Endpoint::new("0.0.0.0", 0);
    let stopped = CancellationToken::new();
    stopped.cancel();
    let (plain, mutual) = (selvage_config::TlsMode::None, selvage_config::TlsMode::Mtls);
    for (mode, names, is_allowed) in [(plain, 1, false), (mutual, 0, false), (mutual, 1, true)] {
        // The service is already told to stop, so this listener never answers anybody.
        let listener = Listener::bind(&config.server).await.unwrap();
        let mut config = config.clone();
        (config.server.tls.mode, config.server.clients.names) = (mode, vec!["chain".into(); names]);
        match selvage_history::serve(config, None, listener, stopped.clone()).await {
            Ok(()) => assert!(is_allowed),
            Err(error) => assert!(!is_allowed && matches!(error, Error::Unprotected(_)), "{error}"),
        }
    }
}
