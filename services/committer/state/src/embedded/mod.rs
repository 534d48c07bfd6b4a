//! The embedded store: three log-structured merge trees that share one journal, with one writer at
//! a time.
//!
//! | Tree       | Key                          | Value                               |
//! |------------|------------------------------|-------------------------------------|
//! | `state`    | namespace, a zero byte, key  | version (8 bytes, big-endian), value |
//! | `status`   | transaction id               | status (4 bytes, big-endian), height |
//! | `metadata` | as in PostgreSQL             | as in PostgreSQL                    |
//!
//! Most keys are hashes, so a B-tree would rewrite a page for each one. Here a commit is a single
//! append to the journal.

mod checksum;
mod codec;
mod files;
mod key_filter;
mod supervisor;
mod trees;
mod view;

pub use self::{files::inspect_fjall, trees::tree_options};

use std::{path::PathBuf, sync::Arc};

use fjall::{OwnedWriteBatch, Readable, Slice, Snapshot};
use selvage_ledger::{TxId, Version};
use selvage_task::blocking;

use self::{
    checksum::Checksum,
    codec::{Edit, decode_row, encode, row_key, row_keys, row_value, split_value, status_keys},
    key_filter::KeyFilter,
    supervisor::Supervisor,
    trees::Trees,
    view::View,
};
use crate::{
    Changes, Error, LookupResult, Outcome, Page, Row,
    metadata::{Metadata, MetadataChange, check_incarnation},
    page::{KeyRange, PageBuilder, SizeLimit},
    read_mode::ReadMode,
};

pub(crate) struct Embedded(Supervisor);

impl Embedded {
    pub(crate) async fn open(directory: PathBuf) -> Result<Arc<Self>, Error> {
        blocking(move || Ok(Arc::new(Self(Supervisor::open(directory)?)))).await
    }

    /// Checks that the store is open, and reopens it if a fault has closed it.
    pub(crate) async fn check(self: &Arc<Self>) -> Result<(), Error> {
        let this = Arc::clone(self);
        blocking(move || this.0.reopen()).await
    }

    pub(crate) fn latest(self: &Arc<Self>, mode: ReadMode) -> Reader {
        Reader { pinned: None, store: Arc::clone(self), mode }
    }

    pub(crate) async fn snapshot(self: &Arc<Self>, mode: ReadMode) -> Result<Reader, Error> {
        let trees = self.0.trees()?;
        let pinned = Some((trees.snapshot(), trees));
        let reader = Reader { pinned, ..self.latest(mode) };
        reader.read(|_| Ok(())).await?;
        Ok(reader)
    }

    pub(crate) async fn look_up(
        self: &Arc<Self>,
        ids: &[TxId<'_>],
        keys: &[(&str, Vec<&[u8]>)],
    ) -> Result<LookupResult, Error> {
        let ids = status_keys(ids);
        let keys: Vec<_> = keys.iter().map(|(namespace, keys)| row_keys(namespace, keys)).collect();
        let found = move |view: View| {
            let versions = |keys: &Vec<Slice>| keys.iter().map(|key| view.version(key)).collect();
            Ok(LookupResult {
                incarnation: view.store.incarnation.clone(),
                statuses: ids.iter().map(|id| view.outcome(id)).collect::<Result<_, _>>()?,
                versions: keys.iter().map(versions).collect::<Result<_, _>>()?,
            })
        };
        self.latest(ReadMode::Internal).read(found).await
    }

    pub(crate) async fn commit(self: &Arc<Self>, changes: &Changes<'_>) -> Result<(), Error> {
        let incarnation = changes.incarnation.to_owned();
        let created: foldhash::HashSet<_> = changes.created().collect();
        let used = changes.namespaces.iter().map(|namespace| namespace.id);
        let required: Vec<_> = used.filter(|id| !created.contains(id)).map(String::from).collect();
        let (statuses, edits) = encode(changes);

        self.write(move |view, batch, checksum, keys| {
            check_incarnation(&incarnation, &view.store.incarnation)
                .map_err(|_| Error::Collision)?;
            required.iter().try_for_each(|id| view.require(id))?;
            for (id, outcome) in statuses {
                if !keys.insert(&id) && view.snapshot.contains_key(&view.store.statuses, &id)? {
                    return Err(Error::Collision);
                }
                checksum.add_status(&id, &outcome);
                batch.insert(&view.store.statuses, id, outcome);
            }
            let mut version =
                |key: &[u8]| if keys.insert(key) { Ok(None) } else { view.version(key) };
            for edit in edits {
                match edit {
                    Edit::Expecting { key, from, .. } if version(&key)? != from => {
                        return Err(Error::Collision);
                    }
                    Edit::Expecting { stored: None, .. } => {}
                    Edit::Expecting { key, from, stored: Some(stored) } => {
                        checksum.move_row(&key, from, split_value(&stored)?.0);
                        batch.insert(&view.store.state, key, stored);
                    }
                    Edit::Blind { key, writes, value } => {
                        let from = version(&key)?;
                        let version = Version::after_writes(from, writes);
                        checksum.move_row(&key, from, version);
                        batch.insert(&view.store.state, key, row_value(version, &value));
                    }
                }
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn metadata(self: &Arc<Self>, mode: ReadMode) -> Result<Metadata, Error> {
        self.latest(mode).read(|view| view.metadata()).await
    }

    pub(crate) async fn record(self: &Arc<Self>, change: MetadataChange) -> Result<(), Error> {
        self.write(move |view, batch, _, _| {
            for (key, value) in view.metadata()?.edits(&change)? {
                batch.insert(&view.store.metadata, key, value);
            }
            Ok(())
        })
        .await
    }

    async fn write(
        self: &Arc<Self>,
        fill: impl FnOnce(
            View,
            &mut OwnedWriteBatch,
            &mut Checksum,
            &mut KeyFilter,
        ) -> Result<(), Error>
        + Send
        + 'static,
    ) -> Result<(), Error> {
        let this = Arc::clone(self);
        blocking(move || {
            let trees = this.0.trees()?;
            let view = || View { store: &trees, snapshot: trees.snapshot() };
            let write = || trees.write(|batch, checksum, keys| fill(view(), batch, checksum, keys));
            this.0.watch(&trees, write)
        })
        .await
    }
}

/// Reads the embedded store. With `pinned`, every read sees that snapshot; without it, the latest
/// state.
#[derive(Clone)]
pub(crate) struct Reader {
    pinned: Option<(Snapshot, Arc<Trees>)>,
    store: Arc<Embedded>,
    mode: ReadMode,
}

impl Reader {
    pub(crate) async fn rows(&self, id: &str, keys: &[&[u8]]) -> Result<Vec<Option<Row>>, Error> {
        let (keys, id) = (row_keys(id, keys), id.to_owned());
        self.read(move |view| {
            view.require(&id)?;
            let mut limit = SizeLimit::default();
            let row = |key: &Slice| {
                let stored = view.snapshot.get(&view.store.state, key)?;
                stored.map(|stored| limit.admit(decode_row(&id, key, &stored)?)).transpose()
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
        range: KeyRange,
        mut page: PageBuilder,
    ) -> Result<Page, Error> {
        let start = row_key(id, &range.start);
        let end = range.end.map_or_else(|| [id, "\x01"].concat().into(), |end| row_key(id, &end));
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
        let Self { pinned, store, mode } = self.clone();
        blocking(move || {
            let latest = || store.0.trees().map(|trees| (trees.snapshot(), trees));
            let (snapshot, trees) = pinned.map_or_else(latest, Ok)?;
            let view = View { store: &trees, snapshot };
            store.0.watch(&trees, || {
                if mode == ReadMode::Client {
                    view.metadata()?.check_caught_up()?;
                }
                read(view)
            })
        })
        .await
    }
}
