//! The embedded store: three log-structured trees behind one journal, with one writer at a time.
//!
//! | Tree       | Key                          | Value                               |
//! |------------|------------------------------|-------------------------------------|
//! | `state`    | namespace, a zero byte, key  | version (8 bytes, big-endian), value |
//! | `status`   | transaction id               | status (4 bytes, big-endian), height |
//! | `metadata` | as in PostgreSQL             | as in PostgreSQL                    |
//!
//! Keys are mostly hashes. A B-tree would rewrite a page for each; here a commit is one append.

mod files;
mod keeper;
mod tally;
mod trees;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use bytes::Bytes;
use fjall::{OwnedWriteBatch, Readable, Slice, Snapshot};
use selvage_ledger::{Height, KEY_BYTES_MAX, Status, TX_ID_BYTES_MAX, TxId, Version, namespace};
use selvage_task::blocking;

use self::{keeper::Keeper, tally::Tally, trees::Trees};
use crate::{
    Changes, Error, Found, Outcome, Page, Row,
    audience::Audience,
    history::{Metadata, Record, check_incarnation},
    reader::{Budget, PageBuilder, Span},
};

pub(crate) struct Embedded(Keeper);

/// One row of a commit, in its stored form.
enum Edit {
    /// Needs the key at `from`, and then writes `stored`, if any.
    Expecting {
        key: Slice,
        from: Option<Version>,
        stored: Option<Slice>,
    },
    Blind {
        key: Slice,
        writes: u64,
        value: Vec<u8>,
    },
}

impl Embedded {
    pub(crate) async fn open(directory: PathBuf) -> Result<Arc<Self>, Error> {
        blocking(move || Ok(Arc::new(Self(Keeper::open(directory)?)))).await
    }

    /// Succeeds if the store is open, and opens it again if a fault has closed it.
    pub(crate) async fn check(self: &Arc<Self>) -> Result<(), Error> {
        let this = Arc::clone(self);
        blocking(move || this.0.mend()).await
    }

    pub(crate) fn latest(self: &Arc<Self>, audience: Audience) -> Reader {
        Reader { pinned: None, store: Arc::clone(self), audience }
    }

    pub(crate) async fn snapshot(self: &Arc<Self>, audience: Audience) -> Result<Reader, Error> {
        let trees = self.0.trees()?;
        let pinned = Some((trees.snapshot(), trees));
        let reader = Reader { pinned, ..self.latest(audience) };
        reader.read(|_| Ok(())).await?;
        Ok(reader)
    }

    pub(crate) async fn look_up(
        self: &Arc<Self>,
        ids: &[TxId<'_>],
        keys: &[(&str, Vec<&[u8]>)],
    ) -> Result<Found, Error> {
        let ids = status_keys(ids);
        let keys: Vec<_> = keys.iter().map(|(namespace, keys)| row_keys(namespace, keys)).collect();
        let found = move |view: View| {
            let versions = |keys: &Vec<Slice>| keys.iter().map(|key| view.version(key)).collect();
            Ok(Found {
                incarnation: view.store.incarnation.clone(),
                statuses: ids.iter().map(|id| view.outcome(id)).collect::<Result<_, _>>()?,
                versions: keys.iter().map(versions).collect::<Result<_, _>>()?,
            })
        };
        self.latest(Audience::Committer).read(found).await
    }

    pub(crate) async fn commit(self: &Arc<Self>, changes: &Changes<'_>) -> Result<(), Error> {
        let incarnation = changes.incarnation.to_owned();
        let created: foldhash::HashSet<_> = changes.created().collect();
        let used = changes.namespaces.iter().map(|namespace| namespace.id);
        let required: Vec<_> = used.filter(|id| !created.contains(id)).map(String::from).collect();
        let (statuses, edits) = encode(changes);

        self.write(move |view, batch, tally| {
            check_incarnation(&incarnation, &view.store.incarnation)
                .map_err(|_| Error::Collision)?;
            required.iter().try_for_each(|id| view.require(id))?;
            for (id, outcome) in statuses {
                if view.snapshot.contains_key(&view.store.statuses, &id)? {
                    return Err(Error::Collision);
                }
                tally.add_status(&id, &outcome);
                batch.insert(&view.store.statuses, id, outcome);
            }
            for edit in edits {
                match edit {
                    Edit::Expecting { key, from, .. } if view.version(&key)? != from => {
                        return Err(Error::Collision);
                    }
                    Edit::Expecting { stored: None, .. } => {}
                    Edit::Expecting { key, from, stored: Some(stored) } => {
                        tally.move_row(&key, from, split_value(&stored)?.0);
                        batch.insert(&view.store.state, key, stored);
                    }
                    Edit::Blind { key, writes, value } => {
                        let from = view.version(&key)?;
                        let version = Version::after_writes(from, writes);
                        tally.move_row(&key, from, version);
                        batch.insert(&view.store.state, key, row_value(version, &value));
                    }
                }
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn metadata(self: &Arc<Self>, audience: Audience) -> Result<Metadata, Error> {
        self.latest(audience).read(|view| view.metadata()).await
    }

    pub(crate) async fn record(self: &Arc<Self>, record: Record) -> Result<(), Error> {
        self.write(move |view, batch, _| {
            for (key, value) in view.metadata()?.edits(&record)? {
                batch.insert(&view.store.metadata, key, value);
            }
            Ok(())
        })
        .await
    }

    async fn write(
        self: &Arc<Self>,
        fill: impl FnOnce(View, &mut OwnedWriteBatch, &mut Tally) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let this = Arc::clone(self);
        blocking(move || {
            let trees = this.0.trees()?;
            this.0.watch(&trees, || trees.write(fill))
        })
        .await
    }
}

#[derive(Clone)]
pub(crate) struct Reader {
    pinned: Option<(Snapshot, Arc<Trees>)>,
    store: Arc<Embedded>,
    audience: Audience,
}

impl Reader {
    pub(crate) async fn rows(&self, id: &str, keys: &[&[u8]]) -> Result<Vec<Option<Row>>, Error> {
        let (keys, id) = (row_keys(id, keys), id.to_owned());
        self.read(move |view| {
            view.require(&id)?;
            let mut budget = Budget::default();
            let row = |key: &Slice| {
                let stored = view.snapshot.get(&view.store.state, key)?;
                stored.map(|stored| budget.admit(decode_row(&id, key, &stored)?)).transpose()
            };
            keys.iter().map(row).collect()
        })
        .await
    }

    pub(crate) async fn statuses(&self, ids: &[TxId<'_>]) -> Result<Vec<Option<Outcome>>, Error> {
        let ids = status_keys(ids);
        self.read(move |view| ids.iter().map(|id| view.outcome(id)).collect()).await
    }

    pub(crate) async fn list(
        &self,
        id: &str,
        span: Span,
        mut page: PageBuilder,
    ) -> Result<Page, Error> {
        let start = row_key(id, &span.start);
        let end = span.end.map_or_else(|| [id, "\x01"].concat().into(), |end| row_key(id, &end));
        let id = id.to_owned();
        self.read(move |view| {
            view.require(&id)?;
            for entry in view.snapshot.range(&view.store.state, start..end) {
                let (key, stored) = entry.into_inner()?;
                if !page.offer(decode_row(&id, &key, &stored)?) {
                    break;
                }
            }
            Ok(page.finish())
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(View) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let Self { pinned, store, audience } = self.clone();
        blocking(move || {
            let latest = || store.0.trees().map(|trees| (trees.snapshot(), trees));
            let (snapshot, trees) = pinned.map_or_else(latest, Ok)?;
            let view = View { store: &trees, snapshot };
            store.0.watch(&trees, || {
                if audience == Audience::Clients {
                    view.metadata()?.check_caught_up()?;
                }
                read(view)
            })
        })
        .await
    }
}

/// The store at one moment. Its methods block.
struct View<'a> {
    store: &'a Trees,
    snapshot: Snapshot,
}

impl View<'_> {
    fn require(&self, id: &str) -> Result<(), Error> {
        let exists = namespace::SYSTEM.contains(&id)
            || self.version(&row_key(namespace::META, id.as_bytes()))?.is_some();
        if exists { Ok(()) } else { Err(Error::UnknownNamespace(id.into())) }
    }

    fn version(&self, key: &[u8]) -> Result<Option<Version>, Error> {
        let stored = self.snapshot.get(&self.store.state, key)?;
        stored.map(|stored| Ok(split_value(&stored)?.0)).transpose()
    }

    fn outcome(&self, id: &[u8]) -> Result<Option<Outcome>, Error> {
        let decode = |stored: Slice| {
            let (status, height) = stored.split_first_chunk()?;
            let status = Status(i32::from_be_bytes(*status));
            Some(Outcome { height: Height::decode(height)?, status })
        };
        let stored = self.snapshot.get(&self.store.statuses, id)?;
        stored.map(|stored| decode(stored).ok_or(Error::Damaged("a status"))).transpose()
    }

    fn metadata(&self) -> Result<Metadata, Error> {
        // An iteration would walk every version of the tally that is still in memory.
        let mut rows = BTreeMap::new();
        for key in Metadata::KEYS {
            let value = self.snapshot.get(&self.store.metadata, key)?;
            rows.extend(value.map(|value| (key.to_vec(), value.to_vec())));
        }
        Ok(Metadata { incarnation: self.store.incarnation.clone(), rows })
    }
}

fn encode(changes: &Changes) -> (Vec<(Slice, Slice)>, Vec<Edit>) {
    let mut stored = Vec::new();
    let statuses = changes.statuses.iter().map(|(id, outcome)| {
        stored.clear();
        stored.extend(outcome.status.0.to_be_bytes());
        outcome.height.encode(&mut stored);
        (id.as_bytes().into(), stored[..].into())
    });
    let mut edits = Vec::with_capacity(changes.len() - changes.statuses.len());
    for rows in &changes.namespaces {
        let expecting =
            |key, from, stored| Edit::Expecting { key: row_key(rows.id, key), from, stored };
        edits.extend(rows.checks.iter().map(|check| expecting(check.key, check.version, None)));
        edits.extend(rows.inserts.iter().map(|insert| {
            expecting(insert.key, None, Some(row_value(insert.version, insert.value)))
        }));
        edits.extend(rows.updates.iter().map(|update| {
            expecting(update.key, Some(update.from), Some(row_value(update.to, update.value)))
        }));
        edits.extend(rows.overwrites.iter().map(|overwrite| Edit::Blind {
            key: row_key(rows.id, overwrite.key),
            writes: overwrite.writes,
            value: overwrite.value.into(),
        }));
    }
    (statuses.collect(), edits)
}

/// The trees limit the length of keys, even of those asked for. One byte more than any stored key
/// has is enough to match none, and to sort among them as the whole would.
fn clipped(key: &[u8], stored_max: usize) -> &[u8] {
    key.get(..=stored_max).unwrap_or(key)
}

fn status_keys(ids: &[TxId<'_>]) -> Vec<Slice> {
    ids.iter().map(|id| clipped(id.as_bytes(), TX_ID_BYTES_MAX).into()).collect()
}

fn row_keys(namespace: &str, keys: &[&[u8]]) -> Vec<Slice> {
    keys.iter().map(|key| row_key(namespace, key)).collect()
}

fn row_key(namespace: &str, key: &[u8]) -> Slice {
    [namespace.as_bytes(), &[0], clipped(key, KEY_BYTES_MAX)].concat().into()
}

fn row_value(version: Version, value: &[u8]) -> Slice {
    [&version.0.to_be_bytes(), value].concat().into()
}

fn split_value(stored: &[u8]) -> Result<(Version, &[u8]), Error> {
    let (version, value) = stored.split_first_chunk().ok_or(Error::Damaged("a row"))?;
    Ok((Version(u64::from_be_bytes(*version)), value))
}

fn decode_row(namespace: &str, key: &[u8], stored: &[u8]) -> Result<Row, Error> {
    let (version, value) = split_value(stored)?;
    let key = Bytes::copy_from_slice(&key[namespace.len() + 1..]);
    Ok(Row { key, value: Bytes::copy_from_slice(value), version: version.0 })
}
