//! The messages that a long operation sends to the user while it runs.

/// A message for the user while a long operation runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A remark, for example that something was left out or is being retried.
    Note(String),
    /// A row did not become a committed event.
    BadRow {
        /// The line on which the row starts.
        line: u64,
        /// The reason.
        cause: String,
    },
    /// The progress of a stage.
    Progress {
        /// The name of the stage, such as `sending`.
        stage: &'static str,
        /// The number of items that are done.
        done: u64,
        /// The total number of items, if it is known.
        total: Option<u64>,
    },
}

/// A callback that receives each [`Notice`].
pub type Notify<'a> = &'a dyn Fn(Notice);
