//! The text of a checkpoint, which names a log and gives the size and root hash of its tree.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_ledger::Hash;

use crate::{NoteError, text};

/// The text of a note that a log signs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The name of the log.
    pub origin: String,
    /// The number of leaves in the tree.
    pub size: u64,
    /// The root hash of the tree.
    pub root: Hash,
    /// Any further lines, whose meaning is up to the log.
    pub extensions: Vec<String>,
}

impl FromStr for Checkpoint {
    type Err = NoteError;

    fn from_str(text: &str) -> Result<Self, NoteError> {
        let parse = || {
            let lines: Vec<_> = text.strip_suffix('\n')?.split('\n').collect();
            let [origin, size, root, extensions @ ..] = &lines[..] else { return None };
            let checkpoint = Self {
                origin: (*origin).into(),
                size: text::number(size)?,
                root: text::hash(root)?,
                extensions: extensions.iter().map(|line| (*line).into()).collect(),
            };
            (!lines.contains(&"")).then_some(checkpoint)
        };
        parse().ok_or(NoteError::NotACheckpoint)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}", self.origin, self.size, BASE64_STANDARD.encode(self.root))?;
        self.extensions.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
