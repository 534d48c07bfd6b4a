//! The table in which a replica keeps each entity's view, and the atomic groups that did not commit.
//!
//! It is derived from the blocks, and is cleared whenever it does not fit them. A view is complete
//! in itself, so reading one needs no old block. Every method performs blocking I/O.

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
use selvage_storage::{self as storage, Directory, Table, table::Key};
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

/// The table's note, which says how far it has followed the chain.
#[derive(Message)]
struct Progress {
    #[prost(uint64, tag = 1)]
    height: u64,
    #[prost(bytes = "bytes", tag = 2)]
    head_hash: Bytes,
    /// Hashed into each key, so that a client cannot choose entities that share a bucket.
    #[prost(bytes = "bytes", tag = 3)]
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
            Some(found) if found.1.height > 0 && fits(found.1.height, &found.1.head_hash)? => found,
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

    pub(super) fn key(&self, subject: Subject, name: &str) -> Key {
        let hash = Sha256::new_with_prefix(&self.salt).chain_update([subject as u8]);
        hash.chain_update(name).finalize().into()
    }

    /// Returns the value of `key`, and a height at which it already had that value.
    pub(super) fn get(&self, key: &Key) -> Result<Option<(u64, Bytes)>, Error> {
        Ok(self.table.get(key).map_err(Error::Index)?.map(|mut value| (value.get_u64(), value)))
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
    fn save_pinned(&self, changes: &[(Key, Bytes)], new_height: u64) {
        let pins = Vec::from_iter(self.pins.lock().iter().filter_map(Weak::upgrade));
        for pin in pins.iter().filter(|pin| pin.height < new_height) {
            let (views, bytes) = &mut *pin.saved.lock();
            for (key, _) in changes.iter().filter(|(key, _)| pin.keys.contains(key)) {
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
        self.save_pinned(&changes, head.height);
        let height = head.height.to_be_bytes();
        let stamp = |(key, value): (Key, Bytes)| (key, Bytes::from([&height[..], &value].concat()));
        let progress = Progress {
            height: head.height,
            head_hash: Bytes::copy_from_slice(&head.hash),
            salt: self.salt.clone(),
        };
        self.table.write(changes.into_iter().map(stamp), progress.encode_to_vec().into());
        self.height.store(head.height, SeqCst);
    }
}
