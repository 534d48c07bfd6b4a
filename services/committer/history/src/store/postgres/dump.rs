//! Reads the index's tables as they are, for an audit.

use futures_util::{Stream, StreamExt, TryStreamExt};
use selvage_state::audit::Dump;

use super::{COLUMNS, record};
use crate::{
    record::Record,
    store::{Error, Position, Row},
};

pub(crate) const POSITION_TABLE: &str = "history_position";
pub(crate) const EVENTS_TABLE: &str = "history_events";
pub(crate) const TERMS_TABLE: &str = "history_terms";

/// Reads the position, or returns `None` if the database has no index.
pub(crate) async fn position(dump: &Dump) -> Result<Option<Position>, Error> {
    let rows = dump.select(POSITION_TABLE.into(), "document", "LIMIT 2");
    match &rows.try_collect::<Vec<_>>().await?[..] {
        [] if !dump.has_table(EVENTS_TABLE).await? => Ok(None),
        [row] => Position::decode(row.try_get::<_, &str>(0)?.as_bytes()).map(Some),
        _ => Err(Error::unusable("it does not have exactly one position")),
    }
}

/// Streams every event by its sequence number. One that cannot be decoded is `None`.
pub(crate) fn events(dump: &Dump) -> impl Stream<Item = Result<(i64, Option<Record>), Error>> {
    let rows = dump.select(EVENTS_TABLE.into(), &format!("{COLUMNS}, body"), "ORDER BY sequence");
    rows.map(|row| {
        let row = row?;
        Ok((row.try_get::<_, Option<i64>>(0)?.unwrap_or(-1), record(&row)))
    })
}

/// A part of the table of rows.
pub(crate) enum Rows {
    Timeline,
    Checkpoints,
    Others,
}

/// Streams a `part` of the rows, in the order of their keys.
pub(crate) fn rows(dump: &Dump, part: Rows) -> impl Stream<Item = Result<Row, Error>> {
    let clauses = match part {
        Rows::Timeline => "WHERE key >= 'T' AND key < 'U' ORDER BY key",
        Rows::Checkpoints => "WHERE key >= 'V' AND key < 'W' ORDER BY key",
        Rows::Others => {
            "WHERE (key >= 'T' AND key < 'U' OR key >= 'V' AND key < 'W') IS NOT TRUE ORDER BY key"
        }
    };
    dump.select(TERMS_TABLE.into(), "key, value", clauses).map(|row| {
        let row = row?;
        Ok(Row { key: Dump::bytes(&row, 0)?, value: Dump::bytes(&row, 1)? })
    })
}
