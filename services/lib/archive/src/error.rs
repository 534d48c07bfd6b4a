//! The errors of buckets and archives. Each names the URL that it concerns.

/// The result of a call to a bucket or an archive.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call to a bucket or an archive failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The URL, the endpoint or the credentials cannot be used.
    #[error("{0}")]
    Setting(String),
    /// The bucket is down, slow or full, or refuses the credentials. A retry may succeed.
    #[error("cannot {action} {url}: {cause}")]
    Unavailable {
        /// The operation that failed, such as `read`.
        action: &'static str,
        /// The object or the prefix.
        url: String,
        /// The server's answer, or why there was none.
        cause: String,
    },
    /// Too many reads are waiting for the archive. A retry may succeed.
    #[error("too many reads are waiting for the archive {0}")]
    Busy(String),
    /// An object that the archive once had is gone.
    #[error("the object {0} is missing")]
    Missing(String),
    /// An object has been changed, in the way that the text describes.
    #[error("the object {0} is damaged: {1}")]
    Damaged(String, &'static str),
    /// The object would be larger than any reader accepts, so it is not written.
    #[error("cannot write {0}: a block or the chain's state is over the limit of 100 MiB")]
    TooLarge(String),
    /// A later release wrote the object.
    #[error("the object {0} has a format that this release does not know; use a newer release")]
    Newer(String),
    /// Another writer has just created the object. The archive must be read again.
    #[error("another writer has just created {0}; try again")]
    Raced(String),
    /// The archive is not a prefix of the chain, in the way that the text describes.
    #[error("{0} holds {1}, so nothing is written there; keep it, and use another URL")]
    Foreign(String, &'static str),
    /// Another chain with the same history owns the archive, and has refused to give it up.
    #[error(
        "{0} belongs to another chain that is running, so nothing is written there; use another URL, \
         or delete {0}/owners/ once that chain has stopped for good"
    )]
    Owned(String),
}

impl Error {
    /// Returns whether an object is missing or damaged, so that a retry cannot help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Damaged(..))
    }
}
