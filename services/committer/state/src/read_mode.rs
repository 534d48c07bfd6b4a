//! The two modes in which a store is read. The mode decides what a read may see and how long it may
//! take.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{Error, Outage};

/// The longest that a client's read may take, even if the database is frozen.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a client's read waits for a store that is catching up. After a normal start, catching
/// up takes less than this.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadMode {
    /// The Committer's own reads. They see whatever the store holds, and have no time limit.
    Internal,
    /// Reads on behalf of clients. They fail until the store has caught up, and have a time limit.
    Client,
}

impl ReadMode {
    /// Runs `read`, with the retries and the time limit of this mode.
    pub(crate) async fn read<T, F>(self, read: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        if self == Self::Internal {
            return read().await;
        }
        let began = Instant::now();
        let with_retries = async {
            loop {
                match read().await {
                    Err(Error::Outage(Outage::CatchingUp, _))
                        if began.elapsed() < CATCH_UP_TIMEOUT => {}
                    // The tables are being dropped or restored. The store's next health check will
                    // find out which.
                    Err(Error::MissingTable(cause)) => return Err(Error::Unavailable(cause)),
                    result => return result,
                }
                sleep(CATCH_UP_PAUSE).await;
            }
        };
        timeout(READ_TIMEOUT, with_retries).await.map_err(|_| Error::no_answer(READ_TIMEOUT))?
    }
}
