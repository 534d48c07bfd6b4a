//! The statuses of a block that the database has already committed.
//!
//! They are read, not decided again, so they are the same whatever has happened since.

use std::collections::HashMap;

use selvage_config::ConfigWithoutId;
use selvage_ledger::{Height, Status};
use selvage_proto::committerpb::TxStatus;

use crate::{
    Error, Finished, Verified,
    entry::{Kind, ScannedEntry},
    relay::status_byte,
};

/// The ids to look up for `block`. Malformed entries that have one are stored too.
pub(crate) fn ids(block: &Verified) -> Vec<String> {
    let entries = block.entries().iter().filter_map(|bytes| ScannedEntry::scan(bytes).ok());
    entries.map(|entry| entry.id.into_owned()).collect()
}

/// Finishes `block` from what the database has `stored` under its [`ids`].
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
            _ if entry.counts_as_nameless(recorded, config_without_id) => Ok(Status::MISSING_TX_ID),
            Some(&(at, _)) if at < height => Ok(Status::DUPLICATE_TX_ID),
            // Whoever committed this block did not apply such updates.
            _ if entry.kind == Kind::ConfigUpdate => Ok(Status::MISSING_TX_ID),
            _ => Err(format!(
                "the database has passed {height}, but has no status for it (id {:?})",
                entry.id
            )),
        }
    };
    let statuses = (0..).zip(block.entries()).map(|(index, bytes)| {
        let height = Height::new(block.number, index);
        let status = ScannedEntry::scan(bytes).map_or_else(Ok, |entry| status(height, entry))?;
        status_byte(height, status.0).map_err(|error| error.to_string())
    });
    let statuses = statuses.collect::<Result<_, String>>().map_err(Error::OtherHistory)?;
    Ok(Finished::new(block, statuses))
}
