//! Decides whether a Committer answers the requests that its SubChain passes on.
//!
//! Release 0.1.0 has neither the history service nor the query service's listener for the SubChain,
//! and a resource may be pinned to it.

use crate::{api::CommitterSpec, manifest::Builder, owner::Owner};

/// Returns the SubChain that the Committer follows.
pub(super) fn chain(owner: &Owner, spec: &CommitterSpec) -> Option<Owner> {
    Some(owner.chain(&spec.source.sub_chain_ref.as_ref()?.name))
}

/// Returns the SubChain whose requests for state the query pods answer. Turning the history on tells
/// the operator that an image which it cannot judge is new enough for this too.
pub(super) fn state_reads_for(builder: Builder, spec: &CommitterSpec) -> Option<Owner> {
    let is_able = spec.history.enabled == Some(true)
        || builder.operator.is_newer_than_first_release(builder.spec);
    chain(builder.owner, spec).filter(|_| is_able)
}

/// Returns the SubChain whose searches the history pod answers, or `None` if there is no such pod.
pub(super) fn searches_for(builder: Builder, spec: &CommitterSpec) -> Option<Owner> {
    state_reads_for(builder, spec).filter(|_| spec.history.enabled != Some(false))
}
