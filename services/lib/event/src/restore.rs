//! The event with which a restored chain goes on.

use std::time::Duration;

use selvage_ledger::Hash;

use crate::{Event, SYSTEM_ENTITY};

/// How the ids of such events start.
pub const RESTORE_ID_PREFIX: &str = "SYSTEM:restore:";

/// A restore. The chain may have had other blocks from `height` on, which nobody kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restore {
    /// How many blocks were restored.
    pub height: u64,
    /// The hash of the last of them.
    pub head_hash: Hash,
}

impl Restore {
    /// Its event, at `time` since the Unix epoch. `founder` tells it from every other restore.
    pub fn event(&self, founder: u64, time: Duration) -> Event {
        let (height, hash) = (self.height, hex::encode(self.head_hash));
        let details = format!(r#"{{"height":{height},"head_hash":"{hash}"}}"#);
        Event::system(&format!("{RESTORE_ID_PREFIX}{founder:016x}"), "restore", &details, time)
            .expect("a number and a hex string are valid details")
    }

    /// The restore that `event` records, if it records one.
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
