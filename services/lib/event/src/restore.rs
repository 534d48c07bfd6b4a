//! The system event that records that a chain was restored from a backup.

use std::time::Duration;

use selvage_ledger::Hash;

use crate::{Event, SYSTEM_ENTITY};

/// The prefix of the ids of restore events.
pub const RESTORE_ID_PREFIX: &str = "SYSTEM:restore:";

/// The point to which a chain was restored. Before the restore, the chain may have had further
/// blocks from `height` on, which are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restore {
    /// The number of blocks that were restored.
    pub height: u64,
    /// The hash of the last restored block.
    pub head_hash: Hash,
}

impl Restore {
    /// Builds the event that records this restore, at `time` since the Unix epoch. `founder` makes
    /// its id differ from that of every other restore.
    pub fn event(&self, founder: u64, time: Duration) -> Event {
        let (height, hash) = (self.height, hex::encode(self.head_hash));
        let details = format!(r#"{{"height":{height},"head_hash":"{hash}"}}"#);
        Event::system(&format!("{RESTORE_ID_PREFIX}{founder:016x}"), "restore", &details, time)
            .expect("a number and a hex string are valid details")
    }

    /// Returns the restore that `event` records, or `None` if it is another kind of event.
    pub fn read(event: &Event) -> Option<Self> {
        if event.entity != SYSTEM_ENTITY || !event.id.starts_with(RESTORE_ID_PREFIX) {
            return None;
        }
        let json = event.parse().ok()?;
        let details = json.get("details")?;
        let head_hash = hex::decode(details.get("head_hash")?.as_str()?).ok()?.try_into().ok()?;
        Some(Self { height: details.get("height")?.as_f64()? as u64, head_hash })
    }
}
