//! Parses a batch of transactions once, into a form that can be validated repeatedly.
//!
//! Ids and keys are replaced with indexes, so validation needs no hashing. The sidecar has already
//! rejected malformed transactions. The checks that the store relies on are repeated here, and give
//! the same statuses.

use std::{borrow::Cow, hash::Hash, ops::Range};

use foldhash::HashMap;
use prost::Message;
use selvage_ledger::{
    Height, KEY_BYTES_MAX, Status, TX_ID_BYTES_MAX, TxId, Version,
    namespace::{CHECKPOINT, CONFIG, CONFIG_KEY, META, SNAPSHOT, is_valid_id},
    view::{Namespace, Ref, VcTxView},
};
use selvage_proto::committerpb::SnapshotState;

/// Transactions that are validated in order and committed together. Each is called a member of the
/// run.
pub(crate) struct Run<'a> {
    pub(crate) members: Vec<Member>,
    pub(crate) accesses: Vec<Access<'a>>,
    /// The distinct ids, namespaces and keys. Members and accesses refer to them by index.
    pub(crate) ids: Vec<TxId<'a>>,
    pub(crate) namespaces: Vec<&'a str>,
    pub(crate) keys: Vec<Key<'a>>,
}

pub(crate) enum Member {
    /// A transaction that gets this status whatever the database holds. The status is not stored.
    Unstored(Status),
    /// A transaction whose status is stored, unless its id already has one. `accesses` is its range
    /// in [`Run::accesses`], or its status if it is already known to be invalid.
    Stored { id: usize, height: Height, accesses: Result<Range<usize>, Status> },
}

/// One transaction's use of one key.
pub(crate) struct Access<'a> {
    pub(crate) key: usize,
    pub(crate) read: Option<WriteCount>,
    pub(crate) write: Option<Cow<'a, [u8]>>,
}

pub(crate) struct Key<'a> {
    pub(crate) namespace: usize,
    pub(crate) bytes: &'a [u8],
    /// Whether any member reads the key, so that a status can depend on its version.
    pub(crate) is_read: bool,
}

/// How many times a key has been written: its version plus one, or 0 if it is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriteCount(pub(crate) u64);

impl WriteCount {
    /// The highest possible count, because a database stores only versions below 2^63.
    pub(crate) const MAX: Self = Self(1 << 63);

    pub(crate) fn of(version: Option<Version>) -> Self {
        Self(version.map_or(0, |version| version.0.saturating_add(1)))
    }

    pub(crate) fn version(self) -> Option<Version> {
        self.0.checked_sub(1).map(Version)
    }
}

/// Whether the current channel config reserves `_snapshot` and `_checkpoint` as system namespaces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Snapshots {
    Reserved,
    Ordinary,
}

/// Returns whether `tx` uses or creates `_snapshot` or `_checkpoint`, so that [`Snapshots`] affects
/// its status.
pub(crate) fn mentions_snapshots(tx: VcTxView<'_>) -> bool {
    tx.namespaces().any(|namespace| match namespace.id {
        META => namespace.read_writes().any(|write| is_snapshot_name(write.key)),
        id => is_snapshot_name(id.as_bytes()),
    })
}

fn is_snapshot_name(name: &[u8]) -> bool {
    name == SNAPSHOT.as_bytes() || name == CHECKPOINT.as_bytes()
}

impl<'a> Run<'a> {
    pub(crate) fn new(txs: &[VcTxView<'a>], snapshots: Snapshots) -> Self {
        let mut parser = Parser {
            snapshots,
            member: 0,
            accesses: Vec::with_capacity(txs.len() * 3),
            ids: Numbering::with_capacity(txs.len()),
            namespaces: Numbering::with_capacity(4),
            keys: Numbering::with_capacity(txs.len() * 2 + 4),
        };
        let members = txs.iter().map(|tx| parser.member(*tx)).collect();
        let keys = parser.keys.items.into_iter();
        let mut keys: Vec<_> =
            keys.map(|(namespace, bytes)| Key { namespace, bytes, is_read: false }).collect();
        for access in &parser.accesses {
            keys[access.key].is_read |= access.read.is_some();
        }
        let (ids, namespaces) = (parser.ids.items, parser.namespaces.items);
        Self { members, accesses: parser.accesses, ids, namespaces, keys }
    }

    /// Returns the keys whose versions must be looked up, grouped by namespace.
    pub(crate) fn keys_read(&self) -> Vec<(&'a str, Vec<&'a [u8]>)> {
        let mut read: Vec<_> = self.namespaces.iter().map(|id| (*id, Vec::new())).collect();
        for key in self.keys.iter().filter(|key| key.is_read) {
            read[key.namespace].1.push(key.bytes);
        }
        read
    }
}

struct Parser<'a> {
    snapshots: Snapshots,
    /// The number of the member that is being parsed, counting from 1.
    member: usize,
    accesses: Vec<Access<'a>>,
    ids: Numbering<TxId<'a>>,
    namespaces: Numbering<&'a str>,
    keys: Numbering<(usize, &'a [u8])>,
}

impl<'a> Parser<'a> {
    fn member(&mut self, tx: VcTxView<'a>) -> Member {
        self.member += 1;
        let tx_ref = match tx.tx() {
            Some(tx_ref) if tx_ref.id.len() > TX_ID_BYTES_MAX => {
                return Member::Unstored(Status::BAD_ENVELOPE);
            }
            Some(tx_ref) if !tx_ref.id.is_empty() => tx_ref,
            _ => return Member::Unstored(Status::MISSING_TX_ID),
        };
        let accesses = match tx.preliminary_status() {
            // None of these values marks the transaction as invalid.
            None | Some(Status::UNSPECIFIED | Status::COMMITTED) => self.accesses_of(tx, tx_ref),
            Some(status) if status.is_stored() => Err(status),
            Some(status) => return Member::Unstored(status),
        };
        Member::Stored { id: self.ids.number(tx_ref.id), height: tx_ref.height, accesses }
    }

    fn accesses_of(&mut self, tx: VcTxView<'a>, tx_ref: Ref<'a>) -> Result<Range<usize>, Status> {
        let (start, mut namespaces) = (self.accesses.len(), tx.namespaces().peekable());
        require(namespaces.peek().is_some(), Status::EMPTY_NAMESPACES)?;
        namespaces.try_for_each(|namespace| self.namespace(namespace, tx_ref))?;
        Ok(start..self.accesses.len())
    }

    fn namespace(&mut self, given: Namespace<'a>, tx_ref: Ref<'a>) -> Result<(), Status> {
        let id = given.id;
        require(is_valid_id(id), Status::NAMESPACE_ID_INVALID)?;
        let namespace = self.namespaces.once(id, self.member).ok_or(Status::DUPLICATE_NAMESPACE)?;
        let reserved = self.snapshots == Snapshots::Reserved;
        match id {
            SNAPSHOT if reserved => {
                let state = SnapshotState { tx_ref: Some(tx_ref.into()), ..Default::default() };
                let (key, value) = (tx_ref.id.as_bytes(), state.encode_to_vec().into());
                return self.access(namespace, key, Some(WriteCount::of(None)), Some(value));
            }
            CHECKPOINT if reserved => {}
            CONFIG => {}
            META => {
                self.check_policy_writes(given)?;
                self.read_policy(CONFIG, CONFIG_KEY, given.version);
            }
            _ => self.read_policy(META, id.as_bytes(), given.version),
        }
        for read in given.reads_only() {
            self.access(namespace, read.key, Some(WriteCount::of(read.version)), None)?;
        }
        for both in given.read_writes() {
            let read = WriteCount::of(both.version);
            self.access(namespace, both.key, Some(read), Some(both.value.into()))?;
        }
        for write in given.blind_writes() {
            self.access(namespace, write.key, None, Some(write.value.into()))?;
        }
        Ok(())
    }

    fn check_policy_writes(&self, meta: Namespace<'_>) -> Result<(), Status> {
        require(meta.blind_writes().next().is_none(), Status::BLIND_WRITES_NOT_ALLOWED)?;
        let is_system = |name: &[u8]| {
            name == META.as_bytes()
                || name == CONFIG.as_bytes()
                || (self.snapshots == Snapshots::Reserved && is_snapshot_name(name))
        };
        let mut names = meta.read_writes().map(|write| write.key);
        let are_allowed = names.all(|name| is_valid_id(name) && !is_system(name));
        require(are_allowed, Status::NAMESPACE_ID_INVALID)
    }

    /// Adds the read of a policy or the config that a namespace's version implies. It is exempt
    /// from the check for duplicate keys, because the transaction may also name that key itself.
    fn read_policy(&mut self, namespace: &'a str, key: &'a [u8], version: Version) {
        let key = self.keys.number((self.namespaces.number(namespace), key));
        self.accesses.push(Access { key, read: Some(WriteCount::of(Some(version))), write: None });
    }

    fn access(
        &mut self,
        namespace: usize,
        key: &'a [u8],
        read: Option<WriteCount>,
        write: Option<Cow<'a, [u8]>>,
    ) -> Result<(), Status> {
        require(!key.is_empty(), Status::EMPTY_KEY)?;
        require(key.len() <= KEY_BYTES_MAX, Status::BAD_ENVELOPE_PAYLOAD)?;
        let key = self.keys.once((namespace, key), self.member).ok_or(Status::DUPLICATE_KEY)?;
        self.accesses.push(Access { key, read, write });
        Ok(())
    }
}

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Numbers distinct items in the order in which they first appear.
struct Numbering<T> {
    numbers: HashMap<T, usize>,
    items: Vec<T>,
    /// For each item, the last member that named it.
    named_by: Vec<usize>,
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            numbers: HashMap::with_capacity_and_hasher(capacity, Default::default()),
            items: Vec::with_capacity(capacity),
            named_by: Vec::with_capacity(capacity),
        }
    }

    fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.named_by.push(0);
            self.items.len() - 1
        })
    }

    /// Returns the item's number, or `None` if `member` has already named the item.
    fn once(&mut self, item: T, member: usize) -> Option<usize> {
        let number = self.number(item);
        (std::mem::replace(&mut self.named_by[number], member) != member).then_some(number)
    }
}
