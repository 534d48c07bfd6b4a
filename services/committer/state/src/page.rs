//! Key ranges, pages and size limits, which both kinds of store use to bound a read.

use selvage_proto::MESSAGE_BYTES_MAX;

use crate::{Error, Row};

/// A page ends with the first row that takes its total size past this limit.
const PAGE_BYTES: usize = 4 << 20;

/// Consecutive rows of a namespace.
#[derive(Debug, Default, PartialEq)]
pub struct Page {
    /// The rows, in key order.
    pub rows: Vec<Row>,
    /// Whether more rows follow this page.
    pub more: bool,
}

/// A range of keys that includes `start` and excludes `end`. Without `end`, it has no upper bound.
#[derive(Clone)]
pub(crate) struct KeyRange {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Option<Vec<u8>>,
}

impl KeyRange {
    /// Returns the range of keys that start with `prefix` and sort after `after`, or `None` if no
    /// key can.
    pub(crate) fn new(prefix: &[u8], after: Option<&[u8]>) -> Option<Self> {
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
    pub(crate) fn new(rows_max: usize) -> Self {
        Self { page: Page::default(), rows_max: rows_max.max(1), bytes: 0 }
    }

    /// Returns how many rows to fetch: one more than fit, which shows whether more follow.
    pub(crate) fn rows_wanted(&self) -> usize {
        self.rows_max.saturating_add(1)
    }

    /// Adds `row` unless the page is full, and returns whether it was added.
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

/// Counts the bytes of one response, so that an oversized response is refused before it exhausts
/// memory.
#[derive(Default)]
pub(crate) struct SizeLimit(usize);

impl SizeLimit {
    pub(crate) fn admit(&mut self, row: Row) -> Result<Row, Error> {
        self.0 += row.key.len() + row.value.len();
        if self.0 <= MESSAGE_BYTES_MAX { Ok(row) } else { Err(Error::TooLarge) }
    }
}
