//! Gathers the parts of a receipt that others sign: a Committer's statuses and a witnessed
//! checkpoint.

use std::time::Duration;

use axum::http::StatusCode;
use selvage_api::Wait;
use selvage_ledger::{BlockNumber, Height, Status};
use selvage_ordering::Chain;
use selvage_proof::Inclusion;
use selvage_proto::selvage::v1::SignedOutcomes;
use selvage_serve::api::Error;
use tokio::time::Instant;

use crate::{
    Api,
    committer::SignError,
    error::{retry_later, unavailable},
};

/// The signed statuses of an event's block, or why its receipt proves ordering only.
pub(super) enum Statuses {
    Signed(SignedOutcomes),
    Absent(String),
}

/// Asks the chain's Committer to sign the statuses of the block at `height`.
///
/// A receipt goes without them only for a reason that lasts. A Committer that is down or behind at
/// `deadline` gives a 503, so that nobody stores a weaker receipt than the chain can give.
pub(super) async fn statuses(
    api: &Api,
    chain: &Chain,
    height: Height,
    wait: Option<Wait>,
    deadline: Instant,
) -> Result<Statuses, Error> {
    let absent = |why: String| match wait {
        Some(Wait::Committed) => {
            let message = format!("The receipt cannot prove an outcome, because {why}");
            Err(Error::new(StatusCode::FAILED_DEPENDENCY, message))
        }
        _ => Ok(Statuses::Absent(why)),
    };
    if wait == Some(Wait::Ordered) {
        return absent("the request asked for no more".into());
    }
    let configs = chain.config_path().await.map_err(unavailable)?;
    let Some(key) = configs.latest().channel().outcome_key() else {
        let why = "the chain's config names no outcome key; `selvage chain name-keys` adds one, \
                   and needs the admin key";
        return absent(why.into());
    };
    let Some(committer) = api.committer(chain) else {
        return absent("the chain has no Committer".into());
    };
    let unknown = Status::UNSPECIFIED.0 as u8;
    match committer.sign_outcomes(height.block, key, deadline).await {
        Ok(signed) if signed.statuses.get(height.index as usize) == Some(&unknown) => {
            absent("the Committer's ledger has no status for the event".into())
        }
        Ok(signed) => Ok(Statuses::Signed(signed)),
        Err(error @ SignError::Unable(_)) => absent(error.to_string()),
        Err(error @ SignError::NotYet(..)) => Err(retry_later(format!(
            "{error}. Try again, or ask with wait=ordered for a receipt that proves ordering only"
        ))),
    }
}

/// Returns a witnessed checkpoint that covers `block`, if there is one. If one `is_required`, this
/// waits for it until `deadline`.
pub(super) async fn checkpoint(
    chain: &Chain,
    block: BlockNumber,
    is_required: bool,
    deadline: Instant,
) -> Result<Option<Inclusion>, Error> {
    match (chain.has_witnesses(), is_required) {
        (false, false) => Ok(None),
        (false, true) => {
            let message = format!("The chain '{}' has no witnesses", chain.name());
            Err(Error::new(StatusCode::FAILED_DEPENDENCY, message))
        }
        (true, false) => Ok(chain.witnessed_inclusion(block, Duration::ZERO).await.ok().flatten()),
        (true, true) => {
            let found = chain.witnessed_inclusion(block, deadline - Instant::now()).await;
            let late = || retry_later(format!("The witnesses have not cosigned block {block} yet"));
            found.map_err(unavailable)?.ok_or_else(late).map(Some)
        }
    }
}
