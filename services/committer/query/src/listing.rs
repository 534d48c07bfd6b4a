//! Lists the keys of a namespace that a caller with entity prefixes may read.

use selvage_state::{Error, Page, Reader};

/// A page takes no rows from a further prefix once it has this many bytes.
const PAGE_BYTES: usize = 4 << 20;

/// Returns the first rows whose keys start with both `prefix` and one of `allowed`, and sort after
/// `after`. `allowed` must be sorted, and none of them may start with another.
pub(crate) async fn within(
    reader: &Reader,
    namespace: &str,
    allowed: &[String],
    (prefix, after): (&[u8], Option<&[u8]>),
    rows_max: usize,
) -> Result<Page, Error> {
    let (mut page, mut bytes) = (Page::default(), 0);
    for allowed in allowed.iter().map(String::as_bytes) {
        let longer = if allowed.len() > prefix.len() { allowed } else { prefix };
        if !(longer.starts_with(allowed) && longer.starts_with(prefix)) {
            continue;
        }
        // A full page still reads one row, to learn whether another page follows.
        let room = if bytes > PAGE_BYTES { 0 } else { rows_max - page.rows.len() };
        let part = reader.list(namespace, longer, after, room.max(1)).await?;
        page.more = part.more || part.rows.len() > room;
        for row in part.rows.into_iter().take(room) {
            bytes += row.key.len() + row.value.len();
            page.rows.push(row);
        }
        if page.more {
            break;
        }
    }
    Ok(page)
}
