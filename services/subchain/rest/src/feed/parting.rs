//! Where a reader's history and the chain's part, when the chain lacks the block of its cursor.

use axum::http::StatusCode;
use selvage_event::{Event, RESTORE_ID_PREFIX, Restore, SYSTEM_ENTITY, json::Json};
use selvage_ledger::{BlockNumber, TxId};
use selvage_ordering::{Chain, Unavailable};
use selvage_serve::api::Error;
use serde::Serialize;
use serde_json::json;

use super::Cursor;

/// How many of the chain's own events are read at a time.
const STEP: usize = 256;

#[derive(Serialize)]
struct Parting {
    /// After the last block that the restore kept.
    cursor: String,
    /// When the chain was restored.
    timestamp: Option<f64>,
}

/// The 409 for a cursor in block `number`.
pub(super) async fn refusal(chain: &Chain, number: BlockNumber) -> Result<Error, Unavailable> {
    let mut partings = Vec::new();
    for event in restores(chain, number).await? {
        let Some(restore) = Restore::read(&event).filter(|it| !number.is_within(it.height)) else {
            continue;
        };
        let timestamp =
            event.parse().ok().and_then(|it| it.get("timestamp").and_then(Json::as_f64));
        let kept = chain.block(BlockNumber::last_of(restore.height).unwrap_or_default()).await?;
        partings
            .extend(kept.map(|it| Parting { cursor: Cursor::after(&it).to_string(), timestamp }));
    }
    let lack = format!("The cursor's block {number} is not on this chain");
    let Some(Parting { cursor, .. }) = partings.last() else {
        let message = format!(
            "{lack}: it is another chain's, or this one was restored without it and has no record \
             of that"
        );
        return Ok(Error::new(StatusCode::CONFLICT, message));
    };
    let mut message = format!(
        "{lack}, which was restored without it. The histories part at the cursor {cursor}: check \
         what you did for the events after that, and go on from there"
    );
    if partings.len() > 1 {
        message +=
            ". If your cursor is older than an earlier restore, take that one's from 'restores'";
    }
    let error = Error::new(StatusCode::CONFLICT, message).with("cursor", &**cursor);
    Ok(error.with("restores", json!(partings)))
}

/// The events of the chain's restores, oldest first: the latest, and all up to block `number`.
async fn restores(chain: &Chain, number: BlockNumber) -> Result<Vec<Event>, Unavailable> {
    // A restore founds the chain anew. Its event is in no block until somebody resumes the chain.
    let id = format!("{RESTORE_ID_PREFIX}{:016x}", chain.status().founder_id);
    let latest = chain.find(TxId(&id)).await?;
    let latest = latest.and_then(|it| Event::read(&it.envelope, chain.identity().namespace()));
    let Some(latest) = latest else { return Ok(Vec::new()) };

    let (mut events, mut after) = (Vec::new(), None);
    loop {
        let page = chain.trace(SYSTEM_ENTITY, after, STEP).await?;
        after = page.get(STEP - 1).map(|(place, _)| *place).filter(|it| it.block <= number);
        let is_earlier = |it: &Event| it.id.starts_with(RESTORE_ID_PREFIX) && it.id != id;
        events.extend(page.into_iter().map(|(_, event)| event).filter(is_earlier));
        if after.is_none() {
            events.push(latest);
            return Ok(events);
        }
    }
}
