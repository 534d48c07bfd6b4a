//! What an audit of a PostgreSQL database is built from: a snapshot of its tables as they are, and
//! a comparison with the rows that they should have.

use std::{cmp::Ordering, fmt, pin::pin};

use futures_util::{Stream, TryStreamExt};

pub use crate::postgres::dump::{Dump, StoredRow};

/// One row that is not as the chain says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The table that has the row, or should have it.
    pub table: String,
    /// Names the row, such as `the key "P-1"`. Text from the database is escaped.
    pub row: String,
    /// What is wrong with the row.
    pub kind: DifferenceKind,
}

/// How a row differs from the one that the chain gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DifferenceKind {
    /// The database lacks the row.
    Missing,
    /// The database has a row that the chain does not give, or has it more than once.
    Extra,
    /// The row has other content, as described.
    Changed(String),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, row, kind } = self;
        match kind {
            DifferenceKind::Missing => write!(f, "missing  {table}: {row}"),
            DifferenceKind::Extra => write!(f, "extra    {table}: {row}"),
            DifferenceKind::Changed(how) => write!(f, "changed  {table}: {row}: {how}"),
        }
    }
}

/// Quotes a key or an id for a [`Difference`], so that no byte of it can pass for other output.
pub fn quote(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

/// Walks two streams that are sorted by key, and passes each key to `visit` with the value that each
/// stream has for it. It holds one item of each stream, and returns how many items `found` had.
///
/// An item of `found` that repeats a key, or is out of order, is visited without an expected value.
pub async fn join<K: Ord, A, B, E>(
    expected: impl Stream<Item = Result<(K, A), E>>,
    found: impl Stream<Item = Result<(K, B), E>>,
    mut visit: impl FnMut(K, Option<A>, Option<B>),
) -> Result<u64, E> {
    let (mut expected, mut found, mut count) = (pin!(expected), pin!(found), 0);
    let (mut left, mut right) = (expected.try_next().await?, found.try_next().await?);
    loop {
        let order = match (&left, &right) {
            (None, None) => return Ok(count),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some((left, _)), Some((right, _))) => left.cmp(right),
        };
        let (left_key, wanted) = left.take_if(|_| order.is_le()).unzip();
        let (right_key, held) = right.take_if(|_| order.is_ge()).unzip();
        visit(left_key.or(right_key).expect("one of the streams has an item"), wanted, held);
        if order.is_le() {
            left = expected.try_next().await?;
        }
        if order.is_ge() {
            count += 1;
            right = found.try_next().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn a_join_pairs_equal_keys_once() {
        let items =
            |keys: &'static [u8]| stream::iter(keys.iter().map(|it| Ok::<_, ()>((*it, ()))));
        let mut seen = Vec::new();
        let visit = |key, a: Option<()>, b: Option<()>| seen.push((key, a.is_some(), b.is_some()));
        assert_eq!(join(items(&[1, 2, 5]), items(&[2, 2, 3, 0]), visit).await, Ok(4));
        let (only_expected, only_found) = (|key| (key, true, false), |key| (key, false, true));
        let [repeated, unknown, unordered] = [2, 3, 0].map(only_found);
        let both = (2, true, true);
        assert_eq!(seen, [only_expected(1), both, repeated, unknown, unordered, only_expected(5)]);
    }
}
