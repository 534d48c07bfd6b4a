//! Finds the details that have been erased, and the link to each one's erasure.

use std::collections::{HashMap, HashSet};

use selvage_event::{
    SYSTEM_ENTITY,
    json::{Json, Member},
};

use crate::links::Links;

/// The URL of the erasure of each top-level detail that has been erased, by the detail's name.
pub(crate) type Erased<'a> = HashMap<&'a str, String>;

/// Finds the erased details of an event, as a search or a receipt shows it.
pub(crate) fn of_event<'a>(event: &'a Json<'a>, links: &Links) -> Erased<'a> {
    let link = |(name, id): &'a Member<'a>| Some((&**name, links.event(id.as_str()?)));
    let mut erased: Erased = members(event.get("erased")).iter().filter_map(link).collect();
    // A receipt keeps the digest of an erased value, and does not name the erasure.
    if let Some(Json::Array(erasable)) = event.get("erasable") {
        let id = event.get("event_id").and_then(Json::as_str).unwrap_or_default();
        let search = [
            ("entity_id", SYSTEM_ENTITY),
            ("event_type", "erasure"),
            ("details.events.event_id", id),
        ];
        let url = links.page("search", &search);
        let concealed = members(event.get("details")).iter().filter(|it| is_digest(&it.1));
        let concealed = HashSet::<&str>::from_iter(concealed.map(|it| &*it.0));
        let names = erasable.iter().filter_map(Json::as_str).filter(|it| concealed.contains(it));
        erased.extend(names.map(|name| (name, url.clone())));
    }
    erased
}

/// Finds the erased ones among an entity's `details`.
pub(crate) fn of_entity<'a>(details: &'a Json<'a>, links: &Links) -> Erased<'a> {
    let link = |(name, value): &'a Member<'a>| {
        let id = only(value, "erased_by").filter(|id| id.starts_with("SYSTEM:erasure:"))?;
        Some((&**name, links.event(id)))
    };
    members(Some(details)).iter().filter_map(link).collect()
}

/// Returns whether `value` is the digest that a receipt has in place of an erased value.
pub(crate) fn is_digest(value: &Json) -> bool {
    only(value, "_sd").is_some()
}

/// Returns the text under `key`, if `value` is an object that has nothing else.
fn only<'a>(value: &'a Json, key: &str) -> Option<&'a str> {
    value.get(key).filter(|_| members(Some(value)).len() == 1)?.as_str()
}

fn members<'a>(value: Option<&'a Json<'a>>) -> &'a [Member<'a>] {
    if let Some(Json::Object(members)) = value { members } else { &[] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_fields_make_an_events_detail_count_as_erased() {
        let event = r#"{"event_id":"e","erasable":["a","b","kept"],"erased":{"a":"X"},"details":{
            "a":{"erased_by":"X"},"b":{"_sd":"00"},"kept":1,"c":{"erased_by":"X"},"d":{"_sd":"00"}}}"#;
        let event = Json::parse(event, 9).unwrap();
        let search = "search?entity_id=SYSTEM&event_type=erasure&details.events.event_id=e";
        let expected = [("a", "event?id=X"), ("b", search)];
        let expected = expected.map(|(name, page)| (name, format!("/chains/c/{page}")));
        assert_eq!(of_event(&event, &Links::new("c")), expected.into());
    }
}
