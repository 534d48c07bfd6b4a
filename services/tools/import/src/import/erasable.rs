//! What an import must know about erasable values, which the ids of rows leave out.
//!
//! A row's id thus depends on which details were erasable when it was imported. A sample of the new
//! rows is looked for under the ids that other such lists would have given them.

use std::collections::BTreeSet;

use selvage_client::rest::{BulkResult, DryRun, Outcome, Status};
use selvage_event::{
    erasable::{ALL, FIELD},
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::{job::Import, overlap::Overlap, sending, staged::StagedRow};
use crate::{
    error::Error,
    read::{
        self,
        role::same_name,
        row_id::{RowContent, event_id},
    },
};

/// How many rows of the sample are looked for, and under how many ids each.
const ROWS_MAX: usize = 16;
const LISTS_MAX: usize = 128;

/// The names of some erasable details.
pub(super) type List = Vec<String>;

/// Returns the other lists of erasable details with which rows of the file were imported before.
pub(super) async fn earlier_lists(
    import: &Import<'_>,
    dry_run: &DryRun,
    overlap: &Overlap,
    id_prefix: &str,
) -> Result<Vec<List>, Error> {
    let mut probes = Vec::new();
    for row in overlap.sample.values().filter(|row| !row.is_in_group()).take(ROWS_MAX) {
        let Some(event) = parse(&row.request) else { continue };
        for list in nearby_lists(&event) {
            let digest = hex::encode(RowContent::digest_without(&event, &list));
            probes.push((format!("{id_prefix}{}", event_id(&digest, 0, import.batch)), row, list));
        }
    }
    let outcomes = import.outcomes(probes.iter().map(|it| &*it.0)).await?;
    let mut lists = BTreeSet::new();
    for ((id, row, list), outcome) in probes.into_iter().zip(outcomes) {
        // The id may also be that of a row which simply lacked those details.
        if outcome.is_some_and(|it| it.status != Status::Rejected) && !lists.contains(&list) {
            let results =
                sending::submit(import, &[&StagedRow { id, ..row.clone() }], Some(dry_run)).await?;
            lists.extend(results.iter().any(is_duplicate).then_some(list));
        }
    }
    Ok(lists.into_iter().collect())
}

/// Returns the list of all the event's details, and then the lists that differ least from its own.
fn nearby_lists(event: &Json) -> Vec<List> {
    let (names, own) = (details(event), listed(event));
    let (mut changes, mut next) = (vec![Vec::new()], 0);
    while next < changes.len() && changes.len() < LISTS_MAX {
        let change: Vec<usize> = changes[next].clone();
        let further = change.last().map_or(0, |last| last + 1)..names.len();
        changes.extend(further.take(LISTS_MAX).map(|place| [&change[..], &[place]].concat()));
        next += 1;
    }
    let list = |change: &Vec<usize>| {
        let kept =
            names.iter().enumerate().filter(|(at, it)| own.contains(it) != change.contains(at));
        kept.map(|(_, name)| name.clone()).collect()
    };
    [names.clone()].into_iter().chain(changes[1..].iter().take(LISTS_MAX).map(list)).collect()
}

/// Returns the digest, in hex, that `row` would have with the erasable details `list`.
pub(super) fn digest_with(row: &StagedRow, list: &[String]) -> String {
    parse(&row.request)
        .map(|it| hex::encode(RowContent::digest_without(&it, list)))
        .unwrap_or_default()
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
