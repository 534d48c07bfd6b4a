//! Checks the checkpoints of entities' views that an index has. None of them has to exist.
//!
//! Each is compared with the fold of the reference's events onto the entity's earlier checkpoints,
//! so the first wrong checkpoint of an entity is always found, and no event is folded again for
//! every later checkpoint.

use std::pin::pin;

use futures_util::StreamExt;
use prost::Message;
use selvage_event::{View, limits::ENTITY_CHARS_MAX};
use selvage_state::audit::{Difference, DifferenceKind, Dump, quote};

use super::Reference;
use crate::{
    keys,
    store::{Error, Row, dump},
    views,
};

/// Reports each checkpoint that is wrong. This adds the index's checkpoints to `reference`.
pub(super) async fn check(
    dump: &Dump,
    reference: &Reference,
    report: &mut impl FnMut(Difference),
) -> Result<(), Error> {
    let mut report = |row, kind| report(Difference { table: dump::TERMS_TABLE.into(), row, kind });
    let mut chunks = pin!(dump::rows(dump, dump::Rows::Checkpoints).chunks(views::ENTITIES_MAX));
    while let Some(rows) = chunks.next().await {
        let rows = rows.into_iter().collect::<Result<Vec<Row>, _>>()?;
        // PostgreSQL can hold a longer key than the reference's store takes.
        let is_entity = |(id, _): (&str, u64)| id.chars().count() <= ENTITY_CHARS_MAX;
        let is_well_formed = |row: &Row| {
            keys::parse_view(&row.key).is_some_and(is_entity)
                && View::decode(&row.value[..]).is_ok()
        };
        let (rows, malformed): (Vec<_>, Vec<_>) = rows.into_iter().partition(is_well_formed);
        for row in malformed {
            report(format!("the key {}", quote(&row.key)), DifferenceKind::Extra);
        }
        let snapshot = reference.insert(rows.clone()).await?;
        for Row { key, value } in &rows {
            let Some((entity, sequence)) = keys::parse_view(key) else { continue };
            let events = sequence.saturating_add(1);
            let folded = views::read_one(&snapshot, entity, events, sequence, None).await?;
            let is_at_event = folded.steps.first().is_some_and(|it| it.sequence == sequence);
            if !is_at_event || folded.view.encode_to_vec() != *value {
                let row =
                    format!("the view of {} after event {sequence}", quote(entity.as_bytes()));
                report(row, DifferenceKind::Changed("it has another value".into()));
            }
        }
    }
    Ok(())
}
