//! Converts the chain's decision on a submission into an acknowledgement or an HTTP error.

use axum::http::{HeaderValue, StatusCode};
use selvage_ordering::{Admission, Chain};
use selvage_serve::api::{Error, Violation};
use serde_json::json;

use crate::{chains, error::retry_later};

/// Returns the 503 that tells a client to submit the event `id` again. `journaled` says whether the
/// chain may have recorded it.
pub(crate) fn send_again(message: &str, id: &str, journaled: bool) -> Error {
    // HieraChain's documentation puts this object in `detail`, and its server puts it in `message`.
    let object = json!({"message": message, "event_id": id, "journaled": journaled});
    retry_later(object.clone()).with("detail", object)
}

/// Returns whether an acknowledged event is a duplicate, or the error if it was not acknowledged.
pub(crate) fn is_duplicate(admission: Admission, chain: &Chain, id: &str) -> Result<bool, Error> {
    let conflict = |message| Error::new(StatusCode::CONFLICT, message).with("event_id", id);
    let later = |message: &str, journaled| send_again(message, id, journaled);
    Err(match admission {
        Admission::Accepted => return Ok(false),
        Admission::Duplicate => return Ok(true),
        // Both causes share one message, because telling them apart would let a client confirm a
        // guess at another party's content.
        Admission::IdConflict => conflict(format!(
            "event_id: '{id}' is already the id of an event with other content, or of another \
             party's event"
        )),
        Admission::NonceReused => {
            conflict("nonce: this sender has used it within the last 600 seconds".into())
        }
        Admission::Stale => {
            let message = "Input should be within 300 seconds of the server's time";
            Violation::new("value_error", ["body", "timestamp"], message).into()
        }
        Admission::TooLarge => {
            Error::new(StatusCode::PAYLOAD_TOO_LARGE, "The event is too large for a block")
        }
        Admission::Malformed => Error::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The chain cannot read the event's envelope",
        ),
        Admission::Backpressure => {
            later("The chain has no room for the event; send it again", false)
        }
        Admission::Reserved => later(
            "An unfinished cross-chain transaction has reserved the entity; send the event again",
            false,
        ),
        Admission::Lockdown => later("The chain is locked down", false)
            .with_header("x-lockdown-mode", HeaderValue::from_static("true")),
        Admission::Unavailable => {
            let (state, reason) = (chains::state(chain), chain.status().reason);
            let message = format!("The chain cannot take events (state '{state}'): {reason}");
            later(message.trim_end_matches([':', ' ']), false)
        }
        Admission::Unknown => later(
            "The event may have been recorded; send it again with this event_id to find out",
            true,
        ),
    })
}
