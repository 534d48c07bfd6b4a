//! The last step of a dry run: predicts which rows would fail in a real run.
//!
//! The server's dry run cannot detect conflicts, because the Committer decides those. So this
//! module computes the version that each entity would have.

use selvage_event::{json::Json, limits::DEPTH_MAX};

use super::{
    counter::DiskCounter,
    job::{Import, Summary},
    report::Report,
    sending,
    staged::StagedRow,
};
use crate::{error::Error, notice::Notice, spool::SpoolReader};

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
        for row in new {
            let fits = match &mut versions {
                Some(versions) => would_commit(import, &row, versions).await?,
                None => Some(true),
            };
            if fits.is_none() {
                let note = "conflicts are not predicted, since the key lacks the scope chains";
                import.notify(Notice::Note(note.into()));
                versions = None;
            }
            if fits == Some(false) {
                summary.failed += 1;
                let what = "it would meet a conflict, since its entity has another version";
                report.bad(row.line, row.describe(what));
            } else {
                summary.not_sent += 1;
            }
        }
    }
    Ok(summary)
}

/// Predicts whether `row` would commit. Returns `None` if the API key may not read the entity's
/// events.
async fn would_commit(
    import: &Import<'_>,
    row: &StagedRow,
    versions: &mut DiskCounter,
) -> Result<Option<bool>, Error> {
    let entity = row.names().entity_id;
    let [in_file, on_chain]: [[&[u8]; 2]; 2] = [b"f", b"c"].map(|it| [&it[..], entity.as_bytes()]);
    // A count of 0 means "not fetched yet", so store the number of committed events plus one.
    if row.is_conditional && versions.get(&on_chain)? == 0 {
        let mut committed = 0;
        let count = |event: &str| {
            committed += u64::from(commits(event, committed));
            Ok(())
        };
        if !import.trace(&entity, count).await? {
            return Ok(None);
        }
        versions.add(&on_chain, committed + 1)?;
    }
    let earlier = versions.get(&on_chain)?.saturating_sub(1) + versions.get(&in_file)?;
    let fits = commits(&row.event(), earlier);
    if fits {
        versions.count(&in_file)?;
    }
    Ok(Some(fits))
}

/// Returns whether an event changes the state of an entity that has `earlier` committed events.
fn commits(event: &str, earlier: u64) -> bool {
    let Ok(event) = Json::parse(event, DEPTH_MAX + 2) else { return false };
    match (event.get("status").and_then(Json::as_str), event.get("expected_version")) {
        (Some("conflict" | "invalid"), _) => false,
        (Some("committed"), _) | (_, None) => true,
        (_, Some(version)) => version.as_f64().map_or(0.0, |it| it + 1.0) == earlier as f64,
    }
}
