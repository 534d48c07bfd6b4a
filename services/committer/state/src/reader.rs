//! Reading committed state.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use selvage_ledger::{
    TxId,
    namespace::{CONFIG, CONFIG_KEY, META, SYSTEM},
};
use selvage_proto::{
    MESSAGE_BYTES_MAX,
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem},
    committerpb::TxStatus,
};

use crate::{Error, Outcome, Row, audience::Audience, embedded, postgres, store::check_namespace};

/// A page ends with the row that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;
/// The rows that a scan reads at a time.
const SCAN_ROWS: usize = 4096;

/// Reads the latest state, or one snapshot of it. Clones share the snapshot.
#[derive(Clone)]
pub struct Reader(pub(crate) Source, pub(crate) Audience);

#[derive(Clone)]
pub(crate) enum Source {
    Postgres(postgres::Reader),
    Embedded(embedded::Reader),
}

/// Consecutive rows of a namespace.
#[derive(Debug, Default, PartialEq)]
pub struct Page {
    /// In key order.
    pub rows: Vec<Row>,
    /// Whether rows follow the last of these.
    pub more: bool,
}

impl Reader {
    /// The row of each key, if it has one.
    pub async fn rows(
        &self,
        namespace: &str,
        keys: &[impl AsRef<[u8]> + Sync],
    ) -> Result<Vec<Option<Row>>, Error> {
        check_namespace(namespace)?;
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        let read = || async {
            match &self.0 {
                Source::Postgres(reader) => reader.rows(namespace, &keys).await,
                Source::Embedded(reader) => reader.rows(namespace, &keys).await,
            }
        };
        self.1.read(read).await
    }

    /// What is stored under each transaction id, if anything.
    pub async fn statuses(
        &self,
        ids: &[impl AsRef<str> + Sync],
    ) -> Result<Vec<Option<Outcome>>, Error> {
        let ids: Vec<_> = ids.iter().map(|id| TxId(id.as_ref())).collect();
        let read = || async {
            match &self.0 {
                Source::Postgres(reader) => reader.statuses(&ids).await,
                Source::Embedded(reader) => reader.statuses(&ids).await,
            }
        };
        self.1.read(read).await
    }

    /// The statuses of those `ids` that have one, in their order.
    pub async fn known_statuses(&self, ids: &[String]) -> Result<Vec<TxStatus>, Error> {
        let outcomes = self.statuses(ids).await?.into_iter().zip(ids);
        let known = outcomes.filter_map(|(outcome, id)| Some((outcome?, id)));
        Ok(known.map(|(Outcome { height, status }, id)| status.of(height.tx_ref(id))).collect())
    }

    /// The first rows whose keys start with `prefix` and sort after `after`: at most `rows_max`,
    /// and fewer if they are large.
    pub async fn list(
        &self,
        namespace: &str,
        prefix: &[u8],
        after: Option<&[u8]>,
        rows_max: usize,
    ) -> Result<Page, Error> {
        check_namespace(namespace)?;
        let Some(span) = Span::new(prefix, after) else {
            // No key can match, but the namespace must exist all the same.
            return self.rows(namespace, &[prefix; 0]).await.map(|_| Page::default());
        };
        let read = || async {
            let page = PageBuilder { page: Page::default(), rows_max: rows_max.max(1), bytes: 0 };
            match &self.0 {
                Source::Postgres(reader) => reader.list(namespace, span.clone(), page).await,
                Source::Embedded(reader) => reader.list(namespace, span.clone(), page).await,
            }
        };
        self.1.read(read).await
    }

    /// The ids of all namespaces, the system's included, in order.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let created = self.policies().await?.policies.into_iter().map(|item| item.namespace);
        let mut ids: Vec<_> = created.chain(SYSTEM.map(String::from)).collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    /// Every namespace's policy.
    pub async fn policies(&self) -> Result<NamespacePolicies, Error> {
        let items = self.clone().scan(META.into()).map_ok(|(_, row)| PolicyItem {
            namespace: String::from_utf8_lossy(&row.key).into_owned(),
            policy: row.value,
            version: row.version,
        });
        Ok(NamespacePolicies { policies: items.try_collect().await? })
    }

    /// The channel config. Its envelope is empty until one has been committed.
    pub async fn config(&self) -> Result<ConfigTransaction, Error> {
        let row = self.rows(CONFIG, &[CONFIG_KEY]).await?.pop().flatten().unwrap_or_default();
        Ok(ConfigTransaction { envelope: row.value, version: row.version })
    }

    /// All rows of one namespace, a page at a time.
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

/// The keys from `start`, up to but without `end`.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
}

impl Span {
    /// `None` if it is empty.
    fn new(prefix: &[u8], after: Option<&[u8]>) -> Option<Self> {
        let successor = after.map(|key| [key, &[0]].concat());
        let start = successor.unwrap_or_default().max(prefix.to_vec());
        let end = prefix.iter().rposition(|byte| *byte < u8::MAX).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end
        });
        end.as_ref().is_none_or(|end| start < *end).then_some(Self { start, end })
    }
}

/// Fills a page from rows in key order.
pub(crate) struct PageBuilder {
    page: Page,
    rows_max: usize,
    bytes: usize,
}

impl PageBuilder {
    /// How many rows to offer, to learn whether more follow.
    pub(crate) fn rows_wanted(&self) -> usize {
        self.rows_max.saturating_add(1)
    }

    /// Takes `row` unless the page is full. Returns whether it did.
    pub(crate) fn offer(&mut self, row: Row) -> bool {
        self.page.more = self.page.rows.len() == self.rows_max || self.bytes > PAGE_BYTES;
        if !self.page.more {
            self.bytes += row.key.len() + row.value.len();
            self.page.rows.push(row);
        }
        !self.page.more
    }

    pub(crate) fn finish(self) -> Page {
        self.page
    }
}

/// Counts the bytes of one answer, to refuse it before it fills the memory.
#[derive(Default)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn admit(&mut self, row: Row) -> Result<Row, Error> {
        self.0 += row.key.len() + row.value.len();
        if self.0 <= MESSAGE_BYTES_MAX { Ok(row) } else { Err(Error::TooLarge) }
    }
}
