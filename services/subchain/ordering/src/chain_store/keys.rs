//! The keys and values of the chain store's index. Both are part of its stored format.

use selvage_core::{id_of, member_ids, rejection::Summary};
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height};
use selvage_proto::selvage::v1::raft::Rejection;
use sha2::{Digest, Sha256};

/// The kinds of name by which the index finds records.
#[derive(Clone, Copy)]
pub(super) enum KeyKind {
    Id = 0,
    Entity = 1,
    Nonce = 2,
    BlockHash = 3,
    /// The id that a correction names.
    Corrected = 4,
}

impl KeyKind {
    /// Returns the index key for `name`. The hash is cryptographic, so that a client cannot slow
    /// lookups down by choosing many names with the same key.
    pub(super) fn key(self, name: impl AsRef<[u8]>) -> u64 {
        self.hash_from(0, name.as_ref())
    }

    /// Returns 64 further bits of the hash, which tell apart the names that have the same key.
    pub(super) fn check(self, name: impl AsRef<[u8]>) -> u64 {
        self.hash_from(size_of::<u64>(), name.as_ref())
    }

    fn hash_from(self, start: usize, name: &[u8]) -> u64 {
        let hash = Sha256::new_with_prefix([self as u8]).chain_update(name).finalize();
        u64::from_le_bytes(std::array::from_fn(|byte| hash[start + byte]))
    }
}

/// Returns the keys under which an entry of a block is indexed.
pub(super) fn entry_keys(id: &str, content: &Content) -> impl Iterator<Item = u64> {
    let members = content.members().iter().map(|event| KeyKind::Id.key(&event.id));
    let entities = content.events().iter().map(|event| KeyKind::Entity.key(&event.entity));
    let corrections = content.events().iter().filter_map(|event| event.correction.as_ref());
    let corrected = corrections.map(|it| KeyKind::Corrected.key(&it.corrects));
    let nonces = content.nonces().map(|nonce| KeyKind::Nonce.key(nonce));
    [KeyKind::Id.key(id)].into_iter().chain(members).chain(entities).chain(nonces).chain(corrected)
}

/// Returns the keys under which a rejection is indexed.
pub(super) fn rejection_keys(rejection: &Rejection, namespace: &str) -> impl Iterator<Item = u64> {
    let members = member_ids(&rejection.envelope).into_iter().map(|id| KeyKind::Id.key(id));
    let nonces = Summary::of(&rejection.envelope, namespace).nonces();
    let nonces = nonces.into_iter().map(|nonce| KeyKind::Nonce.key(nonce));
    [KeyKind::Id.key(id_of(&rejection.envelope))].into_iter().chain(members).chain(nonces)
}

/// The index's values are called positions. A rejection's position is its number with this bit set.
pub(super) const REJECTED: u64 = 1 << 63;
const INDEX_BITS: u32 = 24;

/// Packs an entry's height into a position: the block's number, then the index within the block.
pub(super) fn position(Height { block, index }: Height) -> u64 {
    block.0.min((REJECTED >> INDEX_BITS) - 1) << INDEX_BITS
        | u64::from(index.min((1 << INDEX_BITS) - 1))
}

/// Unpacks the result of [`position`].
pub(super) fn height(position: u64) -> Height {
    Height::new(BlockNumber(position >> INDEX_BITS), (position % (1 << INDEX_BITS)) as u32)
}
