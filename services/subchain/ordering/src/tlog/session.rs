//! The leader's exchange with one witness.

use selvage_client::{rest, witness::Witness};
use selvage_config as config;
use selvage_task::blocking;
use selvage_tlog::{
    Note, VerifierKey, tree,
    witness::{self, Refusal},
};

use super::signing::Latest;
use crate::Unavailable;

/// One request may be refused for its key, and one for the witness's size. Anyone may submit a
/// checkpoint, so the size can change once more in between.
const REQUESTS_MAX: usize = 4;

/// What the leader remembers of a witness. All of it can be learnt again from the witness.
pub(super) struct Session<'a> {
    endpoint: &'a config::Witness,
    pub(super) key: &'a VerifierKey,
    client: Option<Witness>,
    /// The size of the witness's last checkpoint, as far as the leader knows.
    size: u64,
    /// The chain's newest key, if that alone had signed the last checkpoint that the witness took.
    pub(super) accepted_key: Option<VerifierKey>,
}

/// Why a witness has not cosigned.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("it has cosigned {0} blocks, which is more than the chain has")]
    Ahead(u64),
    #[error("somebody else has sent it a newer checkpoint of this chain")]
    Overtaken,
    #[error("the size of its last checkpoint keeps changing")]
    Unsettled,
    #[error("it cannot be reached")]
    Unreachable(#[from] rest::Error),
    #[error("it did not answer in time")]
    Timeout,
    #[error(transparent)]
    Tree(#[from] Unavailable),
}

impl Failure {
    /// Takes into account that the chain has `height` blocks by now. Anyone may send a witness the
    /// chain's newest checkpoint, so being ahead of a round is no sign of lost blocks.
    pub(super) fn at_height(self, height: u64) -> Self {
        match self {
            Self::Ahead(known) if known <= height => Self::Overtaken,
            other => other,
        }
    }
}

impl<'a> Session<'a> {
    pub(super) fn new(endpoint: &'a config::Witness, key: &'a VerifierKey) -> Self {
        Self { endpoint, key, client: None, size: 0, accepted_key: None }
    }

    /// Asks the witness to cosign `latest`, and returns the verified cosignature. Safe to cancel.
    ///
    /// The witness first gets a note that only the newest key has signed, which shows whether it
    /// knows that key. A cosignature covers just the text, so it also fits `signed`, the full note.
    pub(super) async fn cosign(
        &mut self,
        latest: &Latest,
        signed: &Note,
    ) -> Result<Vec<u8>, Failure> {
        let (by_newest, newest) = latest.sign_with_newest();
        let (mut note, size) = (&by_newest, latest.head.size);
        for _ in 0..REQUESTS_MAX {
            let old = if self.size <= size { self.size } else { 0 };
            let proof = latest.tree.read(move |it| it.proof(tree::consistency(old, size))).await?;
            let (status, body) = self.post(witness::request(old, &proof, note)).await?;
            match witness::response(status, &body, note, self.key) {
                Ok(cosignature) => {
                    (self.size, self.accepted_key) = (size, (*note == by_newest).then_some(newest));
                    return Ok(cosignature);
                }
                Err(Refusal::Conflict(known)) if known > size => {
                    self.size = known;
                    return Err(Failure::Ahead(known));
                }
                Err(Refusal::Conflict(known)) => self.size = known,
                Err(Refusal::Untrusted(_)) if note != signed => note = signed,
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Err(Failure::Unsettled)
    }

    /// Posts a request. After a failure the client is made anew, which reads the TLS files again.
    async fn post(&mut self, request: String) -> Result<(u16, Vec<u8>), rest::Error> {
        let config::Witness { url, tls, .. } = self.endpoint.clone();
        let client = match self.client.take() {
            Some(client) => client,
            None => blocking(move || Witness::new(&url, &tls)).await?,
        };
        let response = client.add_checkpoint(request).await?;
        self.client = Some(client);
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn witness_is_ahead_only_of_blocks_that_the_chain_still_lacks() {
        assert!(matches!(Failure::Ahead(8).at_height(7), Failure::Ahead(8)));
        assert!(matches!(Failure::Ahead(8).at_height(8), Failure::Overtaken));
    }
}
