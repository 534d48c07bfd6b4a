//! The table in which a replica keeps each entity's view, and the atomic groups that did not commit.
//!
//! It is derived from the blocks, and is cleared whenever it does not fit them. A view is complete
//! in itself, so reading one needs no old block. Every method performs blocking I/O.
//!
//! Each value is stored with a height at which it was true, and a reader at a lower height does not
//! use it. So the store stays right if a copy from another replica is interrupted, and leaves values
//! that are ahead of the store's own height.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use prost::Message;
use selvage_core::Head;
use selvage_proto::selvage::v1::raft::{ViewPiece, view_piece::Record};
use selvage_storage::{
    self as storage, Directory, Table,
    table::{Key, Snapshot},
};
use sha2::{Digest, Sha256};

use crate::Error;

/// A pin saves no further views once it has this many bytes.
const PINNED_BYTES_MAX: usize = 32 << 20;

/// What a key of the table names. It is part of the stored format.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    /// An entity. The value is its encoded view.
    Entity = 0,
    /// An atomic group that is in a block, and did not commit. The value is empty.
    GroupInConflict = 1,
}

impl Subject {
    /// Returns the key of the subject with this name, which is the same on every replica.
    pub(super) fn key(self, name: &str) -> Key {
        Sha256::new_with_prefix([self as u8]).chain_update(name).finalize().into()
    }
}

/// The table's note, which says how far it has followed the chain.
#[derive(Message)]
struct Progress {
    #[prost(uint64, tag = 1)]
    height: u64,
    #[prost(bytes = "bytes", tag = 2)]
    head_hash: Bytes,
    /// Mixed into each key, so that a client cannot choose entities that share a bucket.
    #[prost(bytes = "bytes", tag = 4)]
    salt: Bytes,
}

/// Keeps some entities' views as they were at one height, while later blocks replace them.
pub(super) struct Pin {
    height: u64,
    keys: HashSet<Key>,
    /// The views that have been replaced, and their total size.
    saved: Mutex<(HashMap<Key, Bytes>, usize)>,
}

impl Pin {
    /// Returns the encoded view that a later block has replaced, if there was room to save it.
    pub(super) fn saved(&self, key: &Key) -> Option<Bytes> {
        self.saved.lock().0.get(key).cloned()
    }
}

pub(super) struct ViewStore {
    pins: Mutex<Vec<Weak<Pin>>>,
    pub(super) table: Table,
    salt: Bytes,
    height: AtomicU64,
    /// The height at which the last checkpoint began.
    pub(super) saved_height: AtomicU64,
}

impl ViewStore {
    /// Opens the store. It starts empty if it is damaged, or if `fits` refuses the height and the
    /// hash of the last block that it has followed.
    pub(super) fn open(
        directory: &Directory,
        fits: impl FnOnce(u64, &[u8]) -> Result<bool, Error>,
    ) -> Result<Self, Error> {
        let found = match Table::open(directory) {
            Ok(table) => Progress::decode(table.note()).ok().map(|progress| (table, progress)),
            Err(newer @ storage::Error::Newer { .. }) => return Err(newer.into()),
            Err(_) => None,
        };
        let (table, Progress { height, salt, .. }) = match found {
            Some((table, it)) if !it.salt.is_empty() && fits(it.height, &it.head_hash)? => {
                (table, it)
            }
            unusable => {
                drop(unusable);
                Table::clear(directory)?;
                let salt = Bytes::from_owner(rand::random::<[u8; 16]>());
                (Table::open(directory)?, Progress { salt, ..Progress::default() })
            }
        };
        Ok(Self {
            pins: Mutex::default(),
            table,
            salt,
            height: height.into(),
            saved_height: height.into(),
        })
    }

    /// Returns how many blocks the store has followed.
    pub(super) fn height(&self) -> u64 {
        self.height.load(SeqCst)
    }

    /// Turns a key into the table's key, or back. The first bytes, which choose the table's bucket,
    /// are masked with a salted hash of the others.
    fn mask(&self, mut key: Key) -> Key {
        let (first, rest) = key.split_at_mut(size_of::<u64>());
        let mask = Sha256::new_with_prefix(&self.salt).chain_update(rest).finalize();
        first.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
        key
    }

    /// Returns the value of `key`, and a height at which it already had that value.
    pub(super) fn get(&self, key: &Key) -> Result<Option<(u64, Bytes)>, Error> {
        let stamped = self.table.get(&self.mask(*key)).map_err(Error::Index)?;
        Ok(stamped.map(|mut value| (value.get_u64(), value)))
    }

    /// Pins the views with these `keys` at `height`, which the store must not have passed yet.
    pub(super) fn pin(&self, height: u64, keys: HashSet<Key>) -> Arc<Pin> {
        let pin = Arc::new(Pin { height, keys, saved: Mutex::default() });
        let mut pins = self.pins.lock();
        pins.retain(|it| it.strong_count() > 0);
        pins.push(Arc::downgrade(&pin));
        pin
    }

    /// Saves the pinned views that `changes` are about to replace. A view that cannot be read is left
    /// out, and its reader meets the error.
    fn save_pinned(&self, changes: &[(Key, u64, Bytes)]) {
        let pins = Vec::from_iter(self.pins.lock().iter().filter_map(Weak::upgrade));
        for pin in pins.iter().filter(|pin| pin.height <= self.height()) {
            let (views, bytes) = &mut *pin.saved.lock();
            for (key, ..) in changes.iter().filter(|(key, ..)| pin.keys.contains(key)) {
                // The view of an entity without events is encoded as no bytes.
                if *bytes < PINNED_BYTES_MAX
                    && let Ok((height, view)) = self.get(key).map(Option::unwrap_or_default)
                    && height <= pin.height
                {
                    *bytes += view.len();
                    views.insert(*key, view);
                }
            }
        }
    }

    /// Stores, in order, the `changes` that the blocks up to `head` have made. Only one thread at a
    /// time may call it.
    pub(super) fn advance(&self, changes: Vec<(Key, Bytes)>, head: &Head) {
        let progress = Progress {
            height: head.height,
            head_hash: Bytes::copy_from_slice(&head.hash),
            salt: self.salt.clone(),
        };
        let changes = changes.into_iter().map(|(key, value)| (key, head.height, value));
        self.write(changes.collect(), progress.encode_to_vec().into());
        self.height.store(head.height, SeqCst);
    }

    /// Stores another replica's `records`, and keeps its own height. Nothing may advance the store
    /// meanwhile.
    pub(super) fn merge(&self, records: Vec<Record>) -> Result<(), Error> {
        let change = |it: Record| Some((it.key[..].try_into().ok()?, it.height, it.value));
        let changes = records.into_iter().map(change).collect::<Option<_>>();
        let changes = changes.ok_or(Error::Inconsistent("a replica has sent an invalid view"))?;
        self.write(changes, self.table.note());
        Ok(())
    }

    fn write(&self, changes: Vec<(Key, u64, Bytes)>, note: Bytes) {
        self.save_pinned(&changes);
        let stamp = |(key, height, value): (Key, u64, Bytes)| {
            (self.mask(key), Bytes::from([&height.to_be_bytes()[..], &value].concat()))
        };
        self.table.write(changes.into_iter().map(stamp), note);
    }

    /// Returns the piece of `snapshot` at `cursor`, which covers about `bytes` of it. The piece has
    /// only the records that have changed since the first `start` blocks.
    pub(super) fn piece(
        &self,
        snapshot: &Snapshot,
        start: u64,
        cursor: Key,
        bytes: usize,
    ) -> Result<ViewPiece, Error> {
        let (mut piece, mut covered) = (first_piece(snapshot), 0);
        for record in snapshot.records_from(cursor).map_err(Error::Index)? {
            let (key, mut value) = record.map_err(Error::Index)?;
            if covered > bytes {
                return Ok(ViewPiece { cursor: Bytes::from_owner(key), ..piece });
            }
            covered += key.len() + value.len();
            let height = value.get_u64();
            if height > start {
                piece.records.push(Record {
                    key: Bytes::from_owner(self.mask(key)),
                    height,
                    value,
                });
            }
        }
        Ok(ViewPiece { cursor: Bytes::new(), ..piece })
    }
}

/// Returns the piece that announces `snapshot`. It performs no I/O.
pub(super) fn first_piece(snapshot: &Snapshot) -> ViewPiece {
    let Progress { height, head_hash, .. } =
        Progress::decode(snapshot.note.clone()).unwrap_or_default();
    ViewPiece { height, head_hash, records: Vec::new(), cursor: Bytes::from_owner(Key::default()) }
}
