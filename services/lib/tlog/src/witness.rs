//! The request with which a log asks a witness to cosign, and the meaning of each response.

use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_ledger::Hash;

use crate::{Note, NoteError, VerifierKey, text};

/// Why a witness has not cosigned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request was not based on the witness's last checkpoint, which has this size.
    #[error("its last checkpoint has the size {0}")]
    Conflict(u64),
    /// The witness trusts none of the keys that signed. Witnesses differ in how they answer for an
    /// unknown log, so that is not told apart.
    #[error("it does not know this log or its key (status {0})")]
    Untrusted(u16),
    /// The checkpoint does not extend the witness's last one.
    #[error("it has cosigned another history of this log")]
    Inconsistent,
    /// The witness answered with this unexpected HTTP status.
    #[error("it answered with the status {0}")]
    Status(u16),
    /// The response has no cosignature by the witness's key.
    #[error("it did not cosign with the key that is configured for it")]
    OtherKey,
    /// The response is malformed, or its cosignature is not valid.
    #[error("its answer cannot be used")]
    Invalid(#[from] NoteError),
}

/// Returns the body of the request. `proof` shows that the checkpoint in `note` extends the
/// witness's last one, which is believed to have the size `old`.
pub fn request(old: u64, proof: &[Hash], note: &Note) -> String {
    let proof: String = proof.iter().map(|hash| BASE64_STANDARD.encode(hash) + "\n").collect();
    format!("old {old}\n{proof}\n{note}")
}

/// Reads the response to a request for `note`, and returns the verified cosignature by `key`.
pub fn response(
    status: u16,
    body: &[u8],
    note: &Note,
    key: &VerifierKey,
) -> Result<Vec<u8>, Refusal> {
    let body = String::from_utf8_lossy(body);
    match status {
        200 => {
            let cosigned: Note = format!("{}\n{body}", note.text()).parse()?;
            // An empty line in the body would have made its first lines a part of the text.
            if cosigned.text() != note.text() {
                return Err(NoteError::Malformed("it has more than signature lines").into());
            }
            cosigned.verify(key)?;
            cosigned.signature(key).map(Vec::from).ok_or(Refusal::OtherKey)
        }
        409 => Err(text::number(body.trim()).map_or(Refusal::Status(status), Refusal::Conflict)),
        403 | 404 => Err(Refusal::Untrusted(status)),
        422 => Err(Refusal::Inconsistent),
        _ => Err(Refusal::Status(status)),
    }
}
