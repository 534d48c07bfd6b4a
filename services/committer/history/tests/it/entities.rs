//! The documented rules and limits of entities' details, corrections and lineage, on both stores.

use selvage_api::{
    EntityState, EventSummary, LineagePage, SearchAccess, SearchContext, SearchPage,
};
use selvage_testkit::on_both_stores;
use serde_json::{Value, json};

use crate::{
    chain::{Entry, correction, entry, made},
    service::Fixture,
};

on_both_stores!(Fixture::start;
    correction_of_an_old_event_changes_the_view_only_from_then_on,
    entity_with_too_many_details_is_still_found_by_them,
    lineage_pages_through_a_wide_split_and_ends_in_a_cycle,
    bounded_client_learns_nothing_of_other_entities,
);

async fn details(fixture: &Fixture, query: &str) -> Value {
    let entity: EntityState = fixture.get(&format!("entities/P?{query}")).await.ok();
    json!([entity.details, entity.types, entity.last_event_id])
}

async fn correction_of_an_old_event_changes_the_view_only_from_then_on(mut fixture: Fixture) {
    fixture.commit(&[entry("first", r#"{"kg":1,"typo":1}"#)]);
    // Each request ends a batch, so the entity gets many posting lists and several checkpoints.
    for block in 0..20 {
        let events = (0..10).map(|at| entry(10 * block + at, json!({"n": 10 * block + at})));
        fixture.commit(&events.collect::<Vec<_>>());
        assert_eq!(details(&fixture, "").await[0]["n"], 10 * block + 9);
    }
    let void = Entry { is_void: true, ..correction("void", "199", r#"{"why":"twice"}"#) };
    fixture.commit(&[correction("fix", "first", r#"{"kg":2}"#), void]);
    assert_eq!(details(&fixture, "").await, json!([{"kg": 2, "n": 198}, {"moved": 200}, "198"]));
    let before = json!([{"kg": 1, "n": 199, "typo": 1}, {"moved": 201}, "199"]);
    assert_eq!(details(&fixture, "as_of_block=21").await, before);

    for (query, ids) in [
        ("latest=true", "198"),
        ("latest=true&details.kg=2", ""),
        ("current=true&details.kg=2&details.n.gt=100", "198"),
        ("current=true&details.kg=1", ""),
        ("details.kg.gt=0", "first fix"),
        ("details.kg.gt=0&standing=true", "fix"),
        ("order=desc&limit=2&standing=true", "fix 198"),
    ] {
        assert_eq!(fixture.get(&format!("events?{query}")).await.ids(), ids, "{query}");
    }
    let page: SearchPage = fixture.get("events?limit=1").await.ok();
    assert!(page.events[0].get().ends_with(r#""status":"committed","corrected_by":"fix"}"#));
    assert_eq!(fixture.get("summary?standing=true").await.ok::<EventSummary>().total, 200);
}

async fn entity_with_too_many_details_is_still_found_by_them(mut fixture: Fixture) {
    let large = |name: &str| entry(name, json!({name: "x".repeat(600_000), "at": name}));
    fixture.commit(&[entry("a", r#"{"lot":7}"#), large("b"), large("c")]);
    assert_eq!(details(&fixture, "").await, json!([null, {"moved": 3}, "c"]));
    assert_eq!(fixture.get("events?current=true&details.lot=7&details.at=c").await.ids(), "c");
    assert_eq!(fixture.get("events?current=true&details.lot=7&details.at=b").await.ids(), "");
    fixture.commit(&[correction("d", "c", "{}")]);
    assert_eq!(details(&fixture, "").await[0]["at"], "b");
}

async fn lineage_pages_through_a_wide_split_and_ends_in_a_cycle(mut fixture: Fixture) {
    // The lot gets more posting lists than one read takes.
    for block in 0..20 {
        let pallets = (60 * block..60 * (block + 1)).map(|at| made(format!("P-{at}"), &["LOT"]));
        fixture.commit(&pallets.collect::<Vec<_>>());
        fixture.get("entities/P-0").await.ok::<EntityState>();
    }
    fixture.commit(&[made("BOX", &["P-1199", "P-0", "BOX"]), made("LOT", &["BOX"])]);
    let first: LineagePage = fixture.get("entities/LOT/lineage?limit=1000").await.ok();
    assert_eq!((first.links.len(), first.entities.len()), (1000, 1000));

    // A cursor needs no memory of the server's.
    let fixture = fixture.restart(async |_: &mut selvage_config::History| {}).await;
    let path = format!("entities/LOT/lineage?limit=1000&cursor={}", first.next_cursor.unwrap());
    let rest: LineagePage = fixture.get(&path).await.ok();
    let links = rest.links[199..].iter().map(|it| (&*it.from, &*it.to, it.depth));
    let expected =
        [("LOT", "P-1199", 1), ("P-0", "BOX", 2), ("P-1199", "BOX", 2), ("BOX", "LOT", 3)];
    assert_eq!(Vec::from_iter(links), expected);
    assert_eq!((rest.entities.len(), rest.next_cursor, rest.has_deeper), (201, None, false));

    for (query, words) in [
        ("direction=up", "'forward' or 'back'"),
        ("depth=0", "an integer of 1 or more"),
        ("depth=", "not empty"),
        ("limit=1001", "from 1 to 1000"),
        ("cursor=abc", "next_cursor"),
        ("dept=1", "'depth'"),
    ] {
        fixture.get(&format!("entities/LOT/lineage?{query}")).await.refusal(422, words);
    }
    for block in [1, u64::MAX] {
        let path = format!("entities/LOT/lineage?cursor={block}.1.00000000");
        fixture.get(&path).await.refusal(409, "cursor");
    }
    fixture
        .get(&format!("entities/{}/lineage", "x".repeat(5000)))
        .await
        .refusal(404, "no committed");
}

async fn bounded_client_learns_nothing_of_other_entities(mut fixture: Fixture) {
    fixture.commit(&[made("A-1", &["A-0"]), made("B-1", &["A-1", "A-8"]), made("A-2", &["B-1"])]);
    let bounded = |prefixes: &[&str]| SearchContext {
        entity_prefixes: Some(prefixes.iter().map(|it| it.to_string()).collect()),
        ..fixture.chain.context()
    };
    let get = async |path: &str| fixture.service.get(&bounded(&["A-"]), path).await;
    for (query, ids) in [
        ("", "A-1 A-2"),
        ("entity_prefix=A-2", "A-2"),
        ("entity_prefix=B", ""),
        ("entity_id=B-1", ""),
    ] {
        assert_eq!(get(&format!("events?{query}")).await.ids(), ids, "{query}");
        let summary: EventSummary = get(&format!("summary?{query}")).await.ok();
        assert_eq!(summary.total as usize, ids.split_whitespace().count(), "{query}");
    }
    assert_eq!(fixture.service.get(&bounded(&[]), "events").await.ids(), "");
    for path in ["entities/B-1", "entities/B-9", "entities/A-1?id=B-1", "entities/B-1/lineage"] {
        get(path).await.refusal(403, "outside the caller's entity_prefixes");
    }
    let page: LineagePage = get("entities/A-0/lineage?depth=1").await.ok();
    assert_eq!((page.links.len(), page.has_deeper), (1, false));
    get("entities/A-8/lineage").await.refusal(404, "is no event's input");

    let access = SearchAccess::Party { name: "erp".into(), organisation: None };
    let party = SearchContext { access, ..fixture.chain.context() };
    for path in ["entities/A-1/lineage", "events?current=true", "summary?current=true"] {
        fixture.service.get(&party, path).await.refusal(403, "the scope 'chains'");
    }
}
