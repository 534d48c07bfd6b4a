//! Recovers the statuses of a block that the database has already committed.
//!
//! The statuses are read from the database and not computed again, so later commits cannot affect
//! them.

use std::collections::HashMap;

use selvage_config::ConfigWithoutId;
use selvage_ledger::{Height, Status};
use selvage_proto::committerpb::TxStatus;

use crate::{
    Error, Finished, Verified,
    entry::{Kind, ScannedEntry},
    relay::status_byte,
};

/// Returns the ids to look up for `block`. They include those of malformed entries, whose statuses
/// are stored too.
pub(crate) fn ids(block: &Verified) -> Vec<String> {
    let entries = block.entries().iter().filter_map(|bytes| ScannedEntry::scan(bytes).ok());
    entries.map(|entry| entry.id.into_owned()).collect()
}

/// Gives `block` its statuses, from those that the database has `stored` under its [`ids`].
pub(crate) fn finish(
    block: Verified,
    stored: &[TxStatus],
    config_without_id: ConfigWithoutId,
) -> Result<Finished, Error> {
    let stored: HashMap<&str, (Height, i32)> = (stored.iter())
        .filter_map(|it| it.r#ref.as_ref().map(|tx| (&*tx.tx_id, (tx.into(), it.status))))
        .collect();
    let status = |height: Height, entry: ScannedEntry| {
        let recorded = block.recorded(height.index as usize);
        match stored.get(&*entry.id) {
            Some(&(at, status)) if at == height => Ok(Status(status)),
            _ if entry.counts_as_missing_id(recorded, config_without_id) => {
                Ok(Status::MISSING_TX_ID)
            }
            Some(&(at, _)) if at < height => Ok(Status::DUPLICATE_TX_ID),
            // The committer that processed this block rejected config updates without an id, and so
            // stored nothing.
            _ if entry.kind == Kind::ConfigUpdate => Ok(Status::MISSING_TX_ID),
            _ => Err(Error::OtherHistory(format!(
                "the database has committed past {height}, but has no status for it (id {:?})",
                entry.id
            ))),
        }
    };
    let statuses = (0..).zip(block.entries()).map(|(index, bytes)| {
        let height = Height::new(block.number, index);
        let status = ScannedEntry::scan(bytes).map_or_else(Ok, |entry| status(height, entry))?;
        status_byte(height, status.0).map_err(|error| Error::OtherHistory(error.to_string()))
    });
    let statuses = statuses.collect::<Result<_, _>>()?;
    Ok(Finished::new(block, statuses))
}
