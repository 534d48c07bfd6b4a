//! What an import must know about erasable values, which the ids of rows leave out.

use selvage_client::rest::{BulkResult, Outcome};
use selvage_event::{
    erasable::{ALL, FIELD},
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::staged::StagedRow;
use crate::read::{self, role::same_name, row_id::RowContent};

/// The names of some erasable details.
pub(super) type List = Vec<String>;

/// Returns the digest, in hex, that `row` would have with each of `lists` as its erasable details.
pub(super) fn digests_with(row: &StagedRow, lists: &[List]) -> Vec<String> {
    let Some(event) = lists.first().and_then(|_| parse(&row.request)) else { return Vec::new() };
    lists.iter().map(|list| hex::encode(RowContent::digest_without(&event, list))).collect()
}

/// Returns the names of the row's details that are not null.
pub(super) fn details_of(row: &StagedRow) -> List {
    parse(&row.request).as_ref().map(details).unwrap_or_default()
}

/// Returns `row` with other erasable values. That is a duplicate only if the real ones are erased.
pub(super) fn with_other_values(row: &StagedRow) -> Option<StagedRow> {
    let mut event = parse(&row.request)?;
    let names = listed(&event);
    let Json::Object(fields) = &mut event else { return None };
    let Json::Object(details) = &mut fields.iter_mut().find(|it| it.0 == "details")?.1 else {
        return None;
    };
    let mut is_changed = false;
    for (_, value) in
        details.iter_mut().filter(|it| it.1 != Json::Null && names.iter().any(|name| *name == it.0))
    {
        (*value, is_changed) = ("another value".into(), true);
    }
    let request = String::from_utf8(event.to_vec(Style::AsSent)).ok().filter(|_| is_changed)?;
    Some(StagedRow { request, ..row.clone() })
}

/// Returns the erasable details of a signed row, whose list no flag can change. Fails with the name
/// of a detail that `--erasable` asks for and that is not among them.
pub(super) fn of_signed(row: &StagedRow, options: &read::Options) -> Result<List, String> {
    let text = row.event();
    let Some(event) = parse(&text) else { return Ok(Vec::new()) };
    let lists = [listed(&event), options.always_erasable.to_vec()].concat();
    let (erasable, others): (List, List) = details(&event)
        .into_iter()
        .partition(|name| lists.iter().any(|it| it == ALL || it == name));
    let is_asked =
        |name: &String| options.erasable_columns.iter().any(|it| it == ALL || same_name(it, name));
    others.into_iter().find(is_asked).map_or(Ok(erasable), Err)
}

pub(super) fn is_duplicate(result: &BulkResult) -> bool {
    matches!(result, BulkResult::Accepted(Outcome { duplicate: Some(true), .. }))
}

fn parse(request: &str) -> Option<Json<'_>> {
    Json::parse(request, DEPTH_MAX + 1).ok()
}

/// Returns the names of the details that are not null.
fn details(event: &Json) -> List {
    let Some(Json::Object(members)) = event.get("details") else { return Vec::new() };
    members.iter().filter(|it| it.1 != Json::Null).map(|it| it.0.to_string()).collect()
}

fn listed(event: &Json) -> List {
    let Some(Json::Array(names)) = event.get(FIELD) else { return Vec::new() };
    names.iter().filter_map(Json::as_str).map(Into::into).collect()
}
