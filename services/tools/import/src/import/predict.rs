//! The last step of a dry run: predicts which rows would fail in a real run.
//!
//! The server's dry run cannot detect conflicts, because the Committer decides those. So this
//! module computes the version that each entity would have.

use selvage_client::rest::Wait;
use selvage_event::{json::Json, limits::STORED_DEPTH_MAX};

use super::{
    counter::DiskCounter,
    job::{Import, Summary},
    report::Report,
    sending,
    staged::StagedRow,
};
use crate::{error::Error, notice::Notice, spool::SpoolReader};

/// The prefixes of the keys under which an entity's committed events are counted: those that the
/// chain has, and those that the file's earlier rows would add.
const ON_CHAIN: &[u8] = b"c";
const IN_FILE: &[u8] = b"f";

pub(super) async fn run(
    import: &Import<'_>,
    mut rows: SpoolReader<StagedRow>,
    has_conditions: bool,
    report: &Report<'_>,
) -> Result<Summary, Error> {
    let mut summary = Summary::default();
    let mut versions = has_conditions.then(|| DiskCounter::new(2 * rows.count)).transpose()?;
    while let Some(batch) = rows.batch()? {
        let (known, new): (Vec<_>, Vec<_>) = batch.into_iter().partition(|row| row.is_known);
        let known = known.into_iter().map(|row| (row, None)).collect();
        sending::count_outcomes(import, known, report, &mut summary).await?;
        for rows in new.chunks(new.first().map_or(1, |row| row.group_size)) {
            let fits = match &mut versions {
                Some(versions) => would_commit(import, rows, versions).await?,
                None => Some(true),
            };
            if fits.is_none() {
                let note = "conflicts are not predicted, since the key lacks the scope chains";
                import.notify(Notice::Note(note.into()));
                versions = None;
            }
            if fits == Some(false) {
                summary.failed += rows.len() as u64;
                let what = match rows {
                    [_] => "it would meet a conflict, since its entity has another version",
                    _ => {
                        "it would meet a conflict, since an entity of its group has another version"
                    }
                };
                rows.iter().for_each(|row| report.bad(row.line, row.describe(what)));
            } else {
                summary.not_sent += rows.len() as u64;
            }
        }
    }
    Ok(summary)
}

/// Predicts whether `rows`, which are one row or one atomic group, would commit. Returns `None` if
/// the API key may not read the entities' events.
async fn would_commit(
    import: &Import<'_>,
    rows: &[StagedRow],
    versions: &mut DiskCounter,
) -> Result<Option<bool>, Error> {
    let entities = Vec::from_iter(rows.iter().map(|row| row.names().entity_id));
    for (row, entity) in rows.iter().zip(&entities) {
        let on_chain = [ON_CHAIN, entity.as_bytes()];
        // A count of 0 means "not fetched yet", so store the number of committed events plus one.
        if row.is_conditional && versions.get(&on_chain)? == 0 {
            let mut committed = 0;
            let count = |event: &str| {
                committed += u64::from(commits(event, committed));
                Ok(())
            };
            if !import.trace(entity, Wait::Committed, count).await? {
                return Ok(None);
            }
            versions.add(&on_chain, committed + 1)?;
        }
        let in_file = versions.get(&[IN_FILE, entity.as_bytes()])?;
        if !commits(&row.event(), versions.get(&on_chain)?.saturating_sub(1) + in_file) {
            return Ok(Some(false));
        }
    }
    for entity in &entities {
        versions.count(&[IN_FILE, entity.as_bytes()])?;
    }
    Ok(Some(true))
}

/// Returns whether an event changes the state of an entity that has `earlier` committed events.
fn commits(event: &str, earlier: u64) -> bool {
    let Ok(event) = Json::parse(event, STORED_DEPTH_MAX) else { return false };
    match (event.get("status").and_then(Json::as_str), event.get("expected_version")) {
        (Some("conflict" | "invalid"), _) => false,
        (Some("committed"), _) | (_, None) => true,
        (_, Some(version)) => version.as_f64().map_or(0.0, |it| it + 1.0) == earlier as f64,
    }
}
