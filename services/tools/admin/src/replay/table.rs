//! The two files that a replay writes, and when one result may replace another.

use std::io;

/// The kind of a file. Each has lines of tab-separated fields, of which the first two name the row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Table {
    /// Block, index and status.
    Statuses,
    /// Namespace, key, version and value.
    State,
}

impl Table {
    /// Whether a file that starts with `text` is of this kind. The text may end inside a line.
    pub(super) fn may_start_with(self, text: &str) -> bool {
        let fields: Vec<_> = text.lines().next().unwrap_or_default().split('\t').collect();
        let is_hex = |field: &str| field.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (self, &fields[..]) {
            (Self::Statuses, [_, _, _]) => fields.iter().all(|it| it.parse::<u64>().is_ok()),
            (Self::State, [_, key, version, _]) => is_hex(key) && version.parse::<u64>().is_ok(),
            _ => text.is_empty(),
        }
    }

    /// Whether `new` is what the chain of `old` gives now or later: it has every row of `old`, with
    /// the same content or, in the state, at a later version. A chain never loses a row.
    pub(super) fn continues(
        self,
        old: impl Iterator<Item = io::Result<String>>,
        mut new: impl Iterator<Item = io::Result<String>>,
    ) -> io::Result<bool> {
        let version = |line: &str| line.split('\t').nth(2)?.parse::<u64>().ok();
        for old in old {
            let old = old?;
            let is_its_row = |new: &String| new.split('\t').take(2).eq(old.split('\t').take(2));
            // Both are in the same order, so one pass over `new` finds every row.
            let found = new.find(|new| new.as_ref().map_or(true, is_its_row));
            let Some(new) = found.transpose()? else { return Ok(false) };
            let is_later = version(&old).is_some_and(|old| Some(old) < version(&new));
            if !(new == old || (self == Self::State && is_later)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
