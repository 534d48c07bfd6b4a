//! Signing checkpoints.
//!
//! A signature can never be withdrawn, so a replica signs only blocks that a quorum has committed,
//! and only while it is in touch with that quorum. A restored chain signs nothing until the restore
//! is in a block: before that, its blocks would go out under the origin that it has left.

use std::sync::Arc;

use selvage_core::{State, level};
use selvage_event::RESTORE_ID_PREFIX;
use selvage_identity::ActiveKeys;
use selvage_proof::Origin;
use selvage_tlog::{Checkpoint, Note, VerifierKey, tree::Head};

use super::{state::ChainLog, tree::Tree};
use crate::{Unavailable, replica::Replica};

/// Why a replica has no checkpoint to give.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoCheckpoint {
    /// The chain's config names no checkpoint key, as in a chain that release 0.1.0 founded.
    #[error("the chain has no checkpoint key yet; `selvage chain name-keys` gives it one")]
    NoKey,
    /// The replica cannot sign now.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// The chain's newest checkpoint, and the keys that sign it.
pub(super) struct Latest {
    pub(super) tree: Tree,
    pub(super) origin: Origin,
    pub(super) head: Head,
    keys: Arc<ActiveKeys>,
}

impl Latest {
    /// Returns a checkpoint that covers every block which any replica had when the call began.
    pub(super) async fn of(log: &ChainLog, replica: &Replica) -> Result<Self, NoCheckpoint> {
        log.catch_up(replica).await?;
        let (height, keys) = signable(replica)?;
        let tree = log.tree_with(height).await?;
        let (origin, head) = tree.read(move |tree| tree.checkpoint(height)).await?;
        Ok(Self { tree, origin, head, keys })
    }

    /// Returns the checkpoint with a signature by each key. There are two during a rotation.
    pub(super) fn sign(&self, extensions: Vec<String>) -> Note {
        self.sign_from(0, extensions)
    }

    /// Returns the checkpoint with a signature by the newest key alone, and that key.
    pub(super) fn sign_with_newest(&self) -> (Note, VerifierKey) {
        let keys = self.keys.checkpoint_keys();
        let newest = keys.len() - 1;
        (self.sign_from(newest, Vec::new()), self.origin.key(keys[newest].public()))
    }

    fn sign_from(&self, first: usize, extensions: Vec<String>) -> Note {
        let (origin, Head { size, root }) = (self.origin.to_string(), self.head);
        let mut note = Note::new(Checkpoint { origin, size, root, extensions }.to_string());
        for key in &self.keys.checkpoint_keys()[first..] {
            note.add(&self.origin.key(key.public()), &key.sign(note.text().as_bytes()));
        }
        note
    }
}

/// Returns the replica's height and the keys of the newest config below it, or why it may not sign.
pub(super) fn signable(replica: &Replica) -> Result<(u64, Arc<ActiveKeys>), NoCheckpoint> {
    let refuse = |why: &str| Err(Unavailable(why.into()).into());
    if replica.unready_reason.borrow().is_some() {
        return refuse("the replica is not ready");
    }
    let keys = replica.ledger.setup.keyring.active();
    let state = replica.ledger.state();
    require_level(&state)?;
    if state.backlog.iter().next().is_some_and(|first| first.id.starts_with(RESTORE_ID_PREFIX)) {
        return refuse("the chain has been restored, and signs no checkpoint until it is resumed");
    }
    if keys.block_number().0 != state.config.config_blocks.last().copied().unwrap_or(0) {
        return refuse("the chain's config is changing");
    }
    if keys.config().checkpoint_keys().next().is_none() {
        return Err(NoCheckpoint::NoKey);
    }
    if keys.checkpoint_keys().is_empty() {
        return refuse("the replica's identity lacks the checkpoint key that the config names");
    }
    Ok((state.head.height, keys))
}

/// Succeeds if the chain's format level allows a transparency log.
pub(super) fn require_level(state: &State) -> Result<(), Unavailable> {
    let why = "the upgrade is not finished: the chain has no transparency log until every one of \
               its replicas runs the new release";
    state
        .config
        .allows(level::TRANSPARENCY_LOG)
        .then_some(())
        .ok_or_else(|| Unavailable(why.into()))
}
