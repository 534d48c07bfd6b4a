//! The two kinds of file that a replay writes, and the rule for when a new result may replace an
//! old one.

use std::io;

/// The kind of an output file. Each line has tab-separated fields, and the first two identify the
/// row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    /// Lines of block, index and status.
    Statuses,
    /// Lines of namespace, key, version and value.
    State,
}

impl FileKind {
    /// Returns whether a file that starts with `text` is of this kind. The text may end in the
    /// middle of a line.
    pub(super) fn may_start_with(self, text: &str) -> bool {
        let fields: Vec<_> = text.lines().next().unwrap_or_default().split('\t').collect();
        let is_hex = |field: &str| field.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (self, &fields[..]) {
            (Self::Statuses, [_, _, _]) => fields.iter().all(|it| it.parse::<u64>().is_ok()),
            (Self::State, [_, key, version, _]) => is_hex(key) && version.parse::<u64>().is_ok(),
            _ => text.is_empty(),
        }
    }

    /// Returns whether `new` comes from the same chain as `old`, at the same or a greater height. A
    /// chain never loses a row, so `new` must have every row of `old`, either unchanged or, in the
    /// state, at a later version.
    pub(super) fn continues(
        self,
        old: impl Iterator<Item = io::Result<String>>,
        mut new: impl Iterator<Item = io::Result<String>>,
    ) -> io::Result<bool> {
        let version = |line: &str| line.split('\t').nth(2)?.parse::<u64>().ok();
        for old in old {
            let old = old?;
            let is_its_row = |new: &String| new.split('\t').take(2).eq(old.split('\t').take(2));
            // Both files are in the same order, so one pass over `new` finds every row.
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
