//! The bound on the memory that a process's JSON requests, and its answers to readers, hold, however
//! many clients it has and however slow they are.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::Request,
    middleware::Next,
    response::Response,
};
use http::StatusCode;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::Error;

/// Request bodies, from their first byte until their events are on record.
pub static REQUESTS: Budget = Budget::new(64 << 20);
/// Pages and large gRPC answers, until their clients have taken them.
static ANSWERS: Budget = Budget::new(128 << 20);
/// Making a page takes several times its size.
static PAGE_TURNS: Semaphore = Semaphore::const_new(4);

/// Up to this size, a body may also use a reserve of half the budget, so that large ones cannot keep
/// it out. It always counts as this size.
const SMALL_BYTES: usize = 8 << 10;
/// How long a request waits for its turn.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);

/// A number of bytes that many share.
pub struct Budget {
    bytes_max: usize,
    used: AtomicUsize,
}

/// A part of a [`Budget`], which is given back when this is dropped.
pub struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    const fn new(bytes_max: usize) -> Self {
        Self { bytes_max, used: AtomicUsize::new(0) }
    }

    /// A share of nothing yet.
    pub fn share(&self) -> Share<'_> {
        Share { budget: self, bytes: 0 }
    }
}

impl Share<'_> {
    /// Makes it `bytes` in all, if there is room. It never waits, as those who waited would hold
    /// memory too.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Budget { bytes_max, used } = self.budget;
        let ceiling = if bytes <= SMALL_BYTES { bytes_max + bytes_max / 2 } else { *bytes_max };
        let more = bytes.max(SMALL_BYTES).saturating_sub(self.bytes);
        let grown = |used: usize| Some(used + more).filter(|used| more == 0 || *used <= ceiling);
        used.fetch_update(Relaxed, Relaxed, grown).map_err(|_| busy())?;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Waits a few seconds for one of `turns`.
pub async fn turn(turns: &Semaphore) -> Result<SemaphorePermit<'_>, Error> {
    timeout(TURN_TIMEOUT, turns.acquire()).await.ok().and_then(Result::ok).ok_or_else(busy)
}

/// Middleware for a route that only reads, and whose answers can be large.
pub async fn page(request: Request, next: Next) -> Result<Response, Error> {
    make_page(async { Ok(next.run(request).await) }).await
}

/// As [`page`], for a handler that first waits for something, and must hold no turn meanwhile.
pub async fn make_page(
    make: impl Future<Output = Result<Response, Error>>,
) -> Result<Response, Error> {
    let _turn = turn(&PAGE_TURNS).await?;
    // So that no page is made only to be dropped, while slow readers hold the whole budget.
    ANSWERS.share().grow_to(2 * SMALL_BYTES)?;
    let (head, body) = make.await?.into_parts();
    let mut share = ANSWERS.share();
    share.grow_to(body.size_hint().lower() as usize)?;
    let bytes = to_bytes(body, usize::MAX).await.map_err(|_| busy())?;
    Ok(Response::from_parts(head, Body::from(holding(bytes, share))))
}

/// `bytes`, counted among the answers if they are large. `None` if there is no room for them.
pub(crate) fn answer(bytes: Bytes) -> Option<Bytes> {
    if bytes.len() <= SMALL_BYTES {
        return Some(bytes);
    }
    let mut share = ANSWERS.share();
    share.grow_to(bytes.len()).ok()?;
    Some(holding(bytes, share))
}

/// `bytes`, which keep `guard` for as long as any part of them is held. A connection holds what it
/// has not sent yet, also after the body that it came from has ended.
pub(crate) fn holding(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Held<G> {
        bytes: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Held<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Held { bytes, _guard: guard })
}

fn busy() -> Error {
    let message = "The server has no room for the request now; nothing was done, so send it again";
    Error::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header("retry-after", 1.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_fill_the_budget_and_leave_a_reserve_to_small_ones() {
        let budget = Budget::new(4 * SMALL_BYTES);
        let take = |bytes| {
            let mut share = budget.share();
            share.grow_to(bytes).ok().map(|()| share)
        };
        let mut large = take(3 * SMALL_BYTES).unwrap();
        assert!(
            large.grow_to(4 * SMALL_BYTES + 1).is_err() && large.grow_to(4 * SMALL_BYTES).is_ok()
        );
        let small = [take(1), take(SMALL_BYTES), take(1)];
        assert_eq!(small.each_ref().map(Option::is_some), [true, true, false]);
        drop((large, small));
        assert!(take(4 * SMALL_BYTES).is_some());
    }
}
