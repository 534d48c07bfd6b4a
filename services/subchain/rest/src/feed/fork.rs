//! Builds the error for a cursor whose block is not on the chain. After a restore, the error says
//! where the client's history and the chain's diverge.

use axum::http::StatusCode;
use selvage_event::{Event, RESTORE_ID_PREFIX, Restore, json::Json};
use selvage_ledger::{BlockNumber, TxId};
use selvage_ordering::{Chain, Unavailable};
use selvage_serve::api::Error;
use serde::Serialize;
use serde_json::json;

use super::cursor::Cursor;

/// How many system events are read at a time while searching for restores.
const STEP: usize = 256;

/// A point at which a restore made the chain's history diverge.
#[derive(Serialize)]
struct Fork {
    /// The cursor after the last block that the restore kept.
    cursor: String,
    /// The time of the restore.
    timestamp: Option<f64>,
}

/// Returns the 409 for a cursor in block `number`, with each restore that may have lost that block.
pub(super) async fn lost_cursor(chain: &Chain, number: BlockNumber) -> Result<Error, Unavailable> {
    let mut forks = Vec::new();
    for event in restores(chain, number).await? {
        let Some(restore) = Restore::read(&event).filter(|it| !number.is_within(it.height)) else {
            continue;
        };
        let timestamp =
            event.parse().ok().and_then(|it| it.get("timestamp").and_then(Json::as_f64));
        let last_kept = BlockNumber::last_of(restore.height).unwrap_or(BlockNumber::GENESIS);
        let kept = chain.block(last_kept).await?;
        forks.extend(kept.map(|it| Fork { cursor: Cursor::after(&it).to_string(), timestamp }));
    }
    let lack = format!("The cursor's block {number} is not on this chain");
    let Some(Fork { cursor, .. }) = forks.last() else {
        let message = format!(
            "{lack}: either the cursor is from another chain, or this chain was restored without \
             that block and has no record of the restore"
        );
        return Ok(Error::new(StatusCode::CONFLICT, message));
    };
    let mut message = format!(
        "{lack}, which was restored without it. The histories diverge at the cursor {cursor}: check \
         what you did for the events after that, and resume from there"
    );
    if forks.len() > 1 {
        message +=
            ". If your cursor is older than an earlier restore, take that one's from 'restores'";
    }
    let error = Error::new(StatusCode::CONFLICT, message).with("cursor", &**cursor);
    Ok(error.with("restores", json!(forks)))
}

/// Returns the chain's restore events, oldest first: all those up to block `number`, and the latest
/// one.
async fn restores(chain: &Chain, number: BlockNumber) -> Result<Vec<Event>, Unavailable> {
    // A restore gives the chain a new founder id, from which the id of its event follows. That
    // event is looked up by id, because it is in no block until somebody resumes the chain.
    let id = format!("{RESTORE_ID_PREFIX}{:016x}", chain.status().founder_id);
    let latest = chain.find(TxId(&id)).await?;
    let latest = latest.and_then(|it| Event::read(&it.envelope, chain.identity().namespace()));
    let Some(latest) = latest else { return Ok(Vec::new()) };

    let (mut events, mut after) = (Vec::new(), None);
    loop {
        let page = chain.system_events(after, STEP).await?;
        after = page.get(STEP - 1).map(|(place, _)| *place).filter(|it| it.block <= number);
        let is_earlier = |it: &Event| it.id.starts_with(RESTORE_ID_PREFIX) && it.id != id;
        events.extend(page.into_iter().map(|(_, event)| event).filter(is_earlier));
        if after.is_none() {
            events.push(latest);
            return Ok(events);
        }
    }
}
