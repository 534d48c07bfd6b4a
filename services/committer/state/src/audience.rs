//! Who reads a store, which decides what they may see and how long they wait.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{Error, Outage};

/// How long a client's read may take, whatever the database does.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of that it waits for a store that is catching up, which after a start takes a moment.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// It sees whatever the store holds, and waits for as long as that takes.
    Committer,
    /// They see only a store that has caught up, and get an answer or an error in a bounded time.
    Clients,
}

impl Audience {
    /// Makes a read within this audience's bounds.
    pub(crate) async fn read<T, F>(self, read: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        if self == Self::Committer {
            return read().await;
        }
        let began = Instant::now();
        let patiently = async {
            loop {
                match read().await {
                    Err(Error::Outage(Outage::CatchingUp, _))
                        if began.elapsed() < CATCH_UP_PATIENCE => {}
                    // The tables are going, and the next check of the store finds out why.
                    Err(Error::MissingTable(cause)) => return Err(Error::Unavailable(cause)),
                    result => return result,
                }
                sleep(CATCH_UP_PAUSE).await;
            }
        };
        timeout(READ_TIMEOUT, patiently).await.map_err(|_| Error::no_answer(READ_TIMEOUT))?
    }
}
