//! Asks a sidecar to sign the statuses of a block.

use selvage_ledger::BlockNumber;
use selvage_proto::{
    selvage::v1::{OutcomesRequest, SignedOutcomes, outcomes_client::OutcomesClient},
    sized,
};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;

use super::{ANSWER_TIMEOUT, Committer, RETRY_PAUSE};

/// The reason why a Committer has not signed a block's statuses.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SignError {
    /// The Committer has answered that it never signs them, for this reason.
    #[error("the chain's Committer signs no outcomes: {0}")]
    Unable(String),
    /// The Committer is down or behind, and may sign them later.
    #[error("The Committer has not signed the outcomes of block {0} yet: {1}")]
    NotYet(BlockNumber, String),
}

impl Committer {
    /// Returns the statuses of `block`, signed with the private half of `public_key`. It keeps
    /// trying until `deadline`, but always leaves a running sidecar the time to answer.
    pub(crate) async fn sign_outcomes(
        &self,
        block: BlockNumber,
        public_key: &[u8],
        deadline: Instant,
    ) -> Result<SignedOutcomes, SignError> {
        let request =
            OutcomesRequest { block_number: block.0, public_key: public_key.to_vec().into() };
        let mut client = sized!(OutcomesClient::new(self.blocks.0.clone()));
        loop {
            let end = deadline.max(Instant::now() + ANSWER_TIMEOUT);
            let why = match timeout_at(end, client.sign(request.clone())).await {
                Ok(Ok(signed)) => return Ok(signed.into_inner()),
                Ok(Err(status)) if status.code() == Code::Unimplemented => {
                    let why = "it is not Selvage's, or is of an earlier release";
                    return Err(SignError::Unable(why.into()));
                }
                Ok(Err(status)) if status.code() == Code::FailedPrecondition => {
                    return Err(SignError::Unable(status.message().into()));
                }
                // Only a connection's error has a source, and it may name internal addresses.
                Ok(Err(status)) if std::error::Error::source(&status).is_some() => {
                    "it cannot be reached".into()
                }
                Ok(Err(status)) => status.message().into(),
                Err(_) => "it is behind, or does not answer".into(),
            };
            if Instant::now() + RETRY_PAUSE >= deadline {
                return Err(SignError::NotYet(block, why));
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
