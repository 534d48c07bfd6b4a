//! Finalizing, stamping and signing blocks.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use prost::Message;
use selvage_core::{ChainConfig, Head, Unsealed, level};
use selvage_event::Event;
use selvage_identity::ActiveKeys;
use selvage_ledger::{BlockNumber, block, envelope, merkle, stamp};
use selvage_proto::{
    common::HeaderType,
    selvage::v1::{BlockStamp, raft::Cut},
};
use sha2::{Digest, Sha256};

use crate::{
    Draft, ENVELOPE_BYTES_MAX,
    setup::{self, Setup},
};

/// If the newest block is further ahead of the leader's clock than this, its time was wrong.
const AHEAD_MICROS_MAX: u64 = 300_000_000;
/// The start of 2026. An earlier time comes from a machine whose clock was never set.
const PLAUSIBLE_MICROS: u64 = 1_767_225_600_000_000;

/// Why a block could not be finalized.
#[derive(Debug, thiserror::Error)]
pub(super) enum FinalizerError {
    #[error("{0}")]
    Failed(String),
    #[error(
        "it may add only transactions that have ids, and at most {ENVELOPE_BYTES_MAX} bytes in all"
    )]
    InvalidAdditions,
}

/// Builds the consecutive blocks of one Seal entry. They all get the same time.
pub(super) struct BlockSigner<'a> {
    setup: &'a Setup,
    keys: Arc<ActiveKeys>,
    pub(super) head: Head,
    pub(super) time_micros: u64,
    /// The previous block's time, if it was wrong and the next block sets the time back.
    wrong_micros: Option<u64>,
}

impl<'a> BlockSigner<'a> {
    /// Chooses the time for the blocks that follow `head`. It is never before the previous block's,
    /// which an earlier leader stamped by its own clock, unless that one was clearly wrong.
    ///
    /// Returns `None` if this replica lacks a key that the config in force names.
    pub(super) fn after(head: Head, config: &ChainConfig, setup: &'a Setup) -> Option<Self> {
        Self::before_config(head, config, setup).filter(|signer| signer.keys.can_seal())
    }

    /// Like [`Self::after`], for blocks that begin with [`Self::sign_config`]. That needs no endorser
    /// key, so a lost one can be replaced.
    pub(super) fn before_config(
        head: Head,
        config: &ChainConfig,
        setup: &'a Setup,
    ) -> Option<Self> {
        let keys = Some(setup.keyring.active()).filter(|keys| keys.orderer().is_some())?;
        // Block 0's stamp is empty, which decodes as time 0.
        let stamp = BlockStamp::decode(head.stamp.clone()).expect("a leader encoded the stamp");
        let (last, now) = (stamp.time_micros, setup.now_micros());
        let sets_back = last > now + AHEAD_MICROS_MAX
            && now > PLAUSIBLE_MICROS
            && config.allows(level::CLOCK_CORRECTIONS)
            && setup.clock.is_confirmed();
        let time_micros = if sets_back { now } else { now.max(last) };
        Some(Self { setup, keys, head, time_micros, wrong_micros: sets_back.then_some(last) })
    }

    /// If the next block sets the time back, returns the envelope of the event that records this.
    fn clock_correction(&mut self) -> Option<Bytes> {
        let details = format!(r#"{{"previous_time_micros":{}}}"#, self.wrong_micros.take()?);
        let (id, time) =
            (stamp::correction_id(self.head.tip().next), Duration::from_micros(self.time_micros));
        let event = Event::system(&id, "clock_corrected", &details, time);
        Some(setup::wrap(&self.setup.identity, &event.expect("the details are valid")))
    }

    /// Runs the finalizer on a block of `submitted` envelopes, and signs the result.
    pub(super) fn finalize(&mut self, submitted: &[Arc<Unsealed>]) -> Result<Cut, FinalizerError> {
        let mut entries: Vec<_> =
            submitted.iter().map(|unsealed| unsealed.envelope().clone()).collect();
        let replacements = self.endorse_outdated(&mut entries);
        let draft = Draft {
            number: self.head.height,
            previous_hash: &self.head.hash,
            time: UNIX_EPOCH + Duration::from_micros(self.time_micros),
            entries: &entries,
        };
        let finalizer = self.setup.hooks.finalizer.as_ref();
        let additions = finalizer
            .map_or(Ok(Vec::new()), |it| it.finalize(&draft))
            .map_err(FinalizerError::Failed)?;
        let is_transaction = |entry: &Bytes| {
            envelope::scan(entry)
                .is_ok_and(|it| it.kind == HeaderType::Message as i32 && !it.tx_id.is_empty())
        };
        let bytes: usize = additions.iter().map(Bytes::len).sum();
        if !additions.iter().all(is_transaction) || bytes > ENVELOPE_BYTES_MAX {
            return Err(FinalizerError::InvalidAdditions);
        }
        Ok(Cut { replacements, ..self.sign(entries, additions) })
    }

    /// Endorses the events among `entries` again that would not commit under the policy in force.
    /// Returns the new entries by their index.
    fn endorse_outdated(&self, entries: &mut [Bytes]) -> BTreeMap<u32, Bytes> {
        let endorse = |(index, entry): (u32, &mut Bytes)| {
            *entry = self.keys.endorse_if_outdated(entry)?;
            Some((index, entry.clone()))
        };
        (0..).zip(entries).filter_map(endorse).collect()
    }

    /// Signs the next block, which holds only the config `entry`. Returns it with the keys that sign
    /// the blocks after it, or `None` if this replica lacks one of those.
    pub(super) fn sign_config(&mut self, entry: Bytes) -> Option<(Cut, Arc<ActiveKeys>)> {
        let number = self.head.tip().next;
        let unsigned = block::new(number, &[], vec![entry.clone()]);
        let next = ActiveKeys::new(Arc::clone(self.keys.identity()), &unsigned).ok();
        let next = Arc::new(next.filter(ActiveKeys::can_seal)?);
        // The block has no room for the event that sets the time back, so the next one does that.
        let time_micros = self.wrong_micros.unwrap_or(self.time_micros);
        let cut = self.sign_exactly(Vec::new(), vec![entry], time_micros, number);
        self.keys = Arc::clone(&next);
        Some((cut, next))
    }

    /// Signs the next block, which holds the submitted `entries` followed by `additions`.
    pub(super) fn sign(&mut self, entries: Vec<Bytes>, mut additions: Vec<Bytes>) -> Cut {
        additions.extend(self.clock_correction());
        self.endorse_outdated(&mut additions);
        self.sign_exactly(entries, additions, self.time_micros, self.keys.block_number())
    }

    fn sign_exactly(
        &mut self,
        mut entries: Vec<Bytes>,
        additions: Vec<Bytes>,
        time_micros: u64,
        last_config: BlockNumber,
    ) -> Cut {
        let envelopes = entries.len() as u32;
        entries.extend_from_slice(&additions);
        let stamp = BlockStamp {
            time_micros,
            merkle_root: Bytes::copy_from_slice(&merkle::root(&entries)),
            previous_stamp_hash: match &self.head.stamp[..] {
                [] => Bytes::new(),
                previous => Bytes::copy_from_slice(&Sha256::digest(previous)),
            },
            entries: entries.len() as u32,
        };
        let mut block = block::new(self.head.tip().next, &self.head.hash, entries);
        let orderer = self.keys.orderer().expect("these keys can seal");
        orderer.sign_block(&mut block, last_config.0, stamp.encode_to_vec().into());
        self.head = Head::of(&block);
        let hash = Bytes::copy_from_slice(&self.head.hash);
        Cut { envelopes, additions, hash, metadata: block.metadata, ..Cut::default() }
    }
}
