//! The query strings of searches, summaries, lineages and entities.

use axum::extract::FromRequestParts;
use futures_util::FutureExt;
use http::{Request, StatusCode};
use selvage_event::{condition, json::Json};
use selvage_history::fuzzing::{self, Parsed};
use selvage_serve::api::{Error, Query};

use crate::Parser;

const QUERIES: [&str; 7] = [
    "entity_id=P-1&event_type=in&submitted_by=a&organisation=b&status=any&order=desc&limit=10",
    "entity_prefix=P&entity_prefix=lot/7&latest=true&standing=false&cursor=3.14.0a0b0c0d.9",
    "from=2026-03-01&to=2026-03-04T08:30:00%2B01:00&recorded_from=1772353800.5&status=conflict",
    "details.kg.gte=-0.5&details.kg.lt=1e6&details.a~.b.~gt=007&details.ok=true&current=true",
    "interval=hour&status=invalid&recorded_to=2026-03-01T00:00:00Z",
    "direction=back&depth=3",
    "as_of=2026-03-01&as_of_block=7",
];

const DETAILS: &str = r#"{"kg":[12.5,-1e3,"7"],"ok":true,"a.b":{"gt":"007"}}"#;

/// A refusal is a 422 that names a parameter. A search stays within the limit on pages and within
/// the client's entities, and its cursor is read back as it is written.
pub(crate) const SEARCH: Parser = Parser {
    name: "search",
    seeds: || QUERIES.map(Vec::from).into(),
    check: |input| {
        let Some((query, pairs)) = extract(input) else { return false };
        fuzzing::other_errors(&query, &pairs).iter().for_each(check_error);
        let allowed = ["P-".to_owned(), "lot/".to_owned()];
        let parsed = fuzzing::search(&query, &pairs, &allowed).inspect_err(check_error);
        let Ok(Parsed { limit, cursor, entity_prefixes }) = parsed else { return false };
        assert!((1..=1000).contains(&limit));
        for prefix in entity_prefixes.unwrap() {
            assert!(allowed.iter().any(|allowed| prefix.starts_with(allowed)));
        }
        if let Some(cursor) = cursor {
            let (query, pairs) = extract(format!("cursor={cursor}").as_bytes()).unwrap();
            assert_eq!(fuzzing::search(&query, &pairs, &allowed).unwrap().cursor, Some(cursor));
        }
        let details = Json::parse(DETAILS, 10).unwrap();
        for condition in condition::parse(&pairs).unwrap() {
            let is_present = details.get(&condition.path[0]).is_some();
            assert!(!condition.holds(&details) || is_present);
        }
        true
    },
};

/// Returns what a route's handler gets from a query string, unless no URL can have that string.
fn extract(input: &[u8]) -> Option<(Query, Vec<(String, String)>)> {
    let (mut head, ()) = Request::get([b"/?", input].concat()).body(()).ok()?.into_parts();
    let query = Query::from_request_parts(&mut head, &()).now_or_never().unwrap().ok()?;
    Some((query, serde_urlencoded::from_str(head.uri.query()?).ok()?))
}

fn check_error(error: &Error) {
    assert_eq!(error.status(), StatusCode::UNPROCESSABLE_ENTITY);
    let place = &error.body()["detail"][0]["loc"];
    assert!(place[0] == "query" && place[1].is_string(), "{place}");
}
