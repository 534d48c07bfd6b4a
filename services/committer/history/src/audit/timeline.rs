//! Checks an index's timeline against the times of its events.
//!
//! The rows divide the events into consecutive runs. Each row holds the end of its run, under the
//! earliest time of the run's events. Any such division is correct.

use std::{io::Read, pin::pin};

use futures_util::TryStreamExt;
use selvage_state::audit::{Difference, DifferenceKind, Dump, quote};

use super::reference::scratch_error;
use crate::{
    keys,
    store::{Error, Row, dump},
};

/// Reports each wrong row. `times` has a big-endian time for each of the `events`, in order.
pub(super) async fn check(
    dump: &Dump,
    mut times: impl Read,
    events: u64,
    report: &mut impl FnMut(Difference),
) -> Result<(), Error> {
    let mut report = |row, kind| report(Difference { table: dump::TERMS_TABLE.into(), row, kind });
    let (mut rows, mut start) = (pin!(dump::rows(dump, dump::Rows::Timeline)), 0);
    while let Some(Row { key, value }) = rows.try_next().await? {
        let end = <[u8; 8]>::try_from(value).ok().map(u64::from_be_bytes);
        let Some(end) = end.filter(|end| (start + 1..=events).contains(end)) else {
            report(format!("the timeline's row {}", quote(&key)), DifferenceKind::Extra);
            continue;
        };
        let (mut earliest, mut time) = (i64::MAX, [0; 8]);
        for _ in start..end {
            times.read_exact(&mut time).map_err(scratch_error)?;
            earliest = earliest.min(i64::from_be_bytes(time));
        }
        if key != keys::timeline(earliest) {
            report(describe(start, end), DifferenceKind::Changed("it has another time".into()));
        }
        start = end;
    }
    if start < events {
        report(describe(start, events), DifferenceKind::Missing);
    }
    Ok(())
}

fn describe(start: u64, end: u64) -> String {
    format!("the timeline's row for events {start} to {}", end - 1)
}
