//! The read API that both kinds of store share.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use selvage_ledger::{
    TxId,
    namespace::{self, CONFIG, CONFIG_KEY, META, SYSTEM},
};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem},
    committerpb::TxStatus,
};

use crate::{
    Error, Outcome, Page, Row, embedded,
    page::{KeyRange, PageBuilder},
    postgres::read,
    read_mode::ReadMode,
};

/// How many rows a scan reads at a time.
const SCAN_ROWS: usize = 4096;

/// Reads the latest state, or one snapshot of it. Clones share the snapshot.
#[derive(Clone)]
pub struct Reader(pub(crate) ReaderBackend, pub(crate) ReadMode);

#[derive(Clone)]
pub(crate) enum ReaderBackend {
    Postgres(read::Reader),
    Embedded(embedded::Reader),
}

impl Reader {
    /// Returns the row of each key, or `None` for a key that is absent.
    pub async fn rows(
        &self,
        namespace: &str,
        keys: &[impl AsRef<[u8]> + Sync],
    ) -> Result<Vec<Option<Row>>, Error> {
        check_namespace(namespace)?;
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        let read = || async {
            match &self.0 {
                ReaderBackend::Postgres(reader) => reader.rows(namespace, &keys).await,
                ReaderBackend::Embedded(reader) => reader.rows(namespace, &keys).await,
            }
        };
        self.1.read(read).await
    }

    /// Returns the stored outcome of each transaction id, or `None` for an unknown id.
    pub async fn statuses(
        &self,
        ids: &[impl AsRef<str> + Sync],
    ) -> Result<Vec<Option<Outcome>>, Error> {
        let ids: Vec<_> = ids.iter().map(|id| TxId(id.as_ref())).collect();
        let read = || async {
            match &self.0 {
                ReaderBackend::Postgres(reader) => reader.statuses(&ids).await,
                ReaderBackend::Embedded(reader) => reader.statuses(&ids).await,
            }
        };
        self.1.read(read).await
    }

    /// Returns the statuses of `ids` in the same order, and omits unknown ids.
    pub async fn known_statuses(&self, ids: &[String]) -> Result<Vec<TxStatus>, Error> {
        let outcomes = self.statuses(ids).await?.into_iter().zip(ids);
        let known = outcomes.filter_map(|(outcome, id)| Some((outcome?, id)));
        Ok(known.map(|(Outcome { height, status }, id)| status.of(height.tx_ref(id))).collect())
    }

    /// Returns the first rows whose keys start with `prefix` and sort after `after`. The page has
    /// at most `rows_max` rows, and fewer if they are large.
    pub async fn list(
        &self,
        namespace: &str,
        prefix: &[u8],
        after: Option<&[u8]>,
        rows_max: usize,
    ) -> Result<Page, Error> {
        check_namespace(namespace)?;
        let Some(range) = KeyRange::new(prefix, after) else {
            // No key can match, but an unknown namespace must still be reported.
            return self.rows(namespace, &[prefix; 0]).await.map(|_| Page::default());
        };
        let read = || async {
            let page = PageBuilder::new(rows_max);
            match &self.0 {
                ReaderBackend::Postgres(reader) => {
                    reader.list(namespace, range.clone(), page).await
                }
                ReaderBackend::Embedded(reader) => {
                    reader.list(namespace, range.clone(), page).await
                }
            }
        };
        self.1.read(read).await
    }

    /// Returns the sorted ids of all namespaces, including the system namespaces.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let created = self.policies().await?.policies.into_iter().map(|item| item.namespace);
        let mut ids: Vec<_> = created.chain(SYSTEM.map(String::from)).collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Returns the policy of every namespace.
    pub async fn policies(&self) -> Result<NamespacePolicies, Error> {
        let items = self.clone().scan(META.into()).map_ok(|(_, row)| PolicyItem {
            namespace: String::from_utf8_lossy(&row.key).into_owned(),
            policy: row.value,
            version: row.version,
        });
        Ok(NamespacePolicies { policies: items.try_collect().await? })
    }

    /// Returns the channel config. Its envelope is empty until a config has been committed.
    pub async fn config(&self) -> Result<ConfigTransaction, Error> {
        let row = self.rows(CONFIG, &[CONFIG_KEY]).await?.pop().flatten().unwrap_or_default();
        Ok(ConfigTransaction { envelope: row.value, version: row.version })
    }

    /// Streams all rows of one namespace, reading a page at a time.
    pub(crate) fn scan(
        self,
        namespace: String,
    ) -> impl Stream<Item = Result<(String, Row), Error>> + Send {
        let start: Option<Option<Bytes>> = Some(None);
        let pages = stream::try_unfold(start, move |position| {
            let (reader, namespace) = (self.clone(), namespace.clone());
            async move {
                let Some(after) = position else { return Ok(None) };
                let page = reader.list(&namespace, b"", after.as_deref(), SCAN_ROWS).await?;
                let next = page.more.then(|| page.rows.last().map(|row| row.key.clone()));
                let rows = page.rows.into_iter().map(move |row| Ok((namespace.clone(), row)));
                Ok::<_, Error>(Some((stream::iter(rows), next)))
            }
        });
        pages.try_flatten()
    }
}

/// Refuses an invalid namespace id. Ids are inserted into SQL text, so every entry point of a store
/// must call this.
pub(crate) fn check_namespace(id: &str) -> Result<(), Error> {
    if namespace::is_valid_id(id) { Ok(()) } else { Err(Error::UnknownNamespace(id.into())) }
}
