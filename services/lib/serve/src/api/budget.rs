//! Limits the memory that a process holds for JSON requests and for responses to readers, however
//! many clients it has and however slow they are.
//!
//! If the server has several API keys or accepts tokens, no caller gets more than half of any limit.

mod holder;
mod semaphore;

use std::{collections::BTreeMap, sync::LazyLock};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use parking_lot::Mutex;

pub(super) use self::holder::on_behalf_of;
use self::holder::{Holder, holder};
pub use self::semaphore::{FairSemaphore, Permit};
use super::Error;

/// The budget for request bodies, from their first byte until their events are recorded.
pub static REQUESTS: Budget = Budget::new(64 << 20);
/// The budget for the outcomes of requests with many events, while they wait for those events and
/// until their clients have received them. An outcome can be many times larger than its event.
pub static OUTCOMES: Budget = Budget::new(128 << 20);
/// The budget for pages of results and large gRPC responses, until their clients have received
/// them.
static ANSWERS: Budget = Budget::new(128 << 20);
/// Limits how many pages are built at once, because building a page takes several times its size.
static PAGE_TURNS: LazyLock<FairSemaphore> = LazyLock::new(|| FairSemaphore::new(4));

/// A body up to this size may also use a reserve of half the budget, so that large bodies cannot
/// starve small ones. Each small body is counted as this size.
const SMALL_BYTES: usize = 8 << 10;

/// A limit on the total bytes that concurrent requests hold.
pub struct Budget {
    bytes_max: usize,
    used: Mutex<Used>,
}

struct Used {
    by_all: usize,
    by_holder: BTreeMap<Holder, usize>,
}

/// A reservation of bytes in a [`Budget`]. Dropping it releases them.
pub struct Reservation<'a> {
    budget: &'a Budget,
    holder: Option<Holder>,
    bytes: usize,
}

impl Budget {
    const fn new(bytes_max: usize) -> Self {
        Self { bytes_max, used: Mutex::new(Used { by_all: 0, by_holder: BTreeMap::new() }) }
    }

    /// Returns an empty reservation, charged to the current request's API key.
    pub fn share(&self) -> Reservation<'_> {
        Reservation { budget: self, holder: holder(), bytes: 0 }
    }
}

impl Reservation<'_> {
    /// Grows the reservation to `bytes` in total, or fails with 503 if there is no room. It never
    /// waits, because waiting requests would hold memory too.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Budget { bytes_max, used } = self.budget;
        let ceiling = if bytes <= SMALL_BYTES { bytes_max + bytes_max / 2 } else { *bytes_max };
        let more = bytes.max(SMALL_BYTES).saturating_sub(self.bytes);
        if more == 0 {
            return Ok(());
        }
        let mut used = used.lock();
        let held = self.holder.and_then(|it| used.by_holder.get(&it).copied()).unwrap_or_default();
        // The limit of half does not apply to a key's only request, which may use the whole budget.
        if used.by_all + more > ceiling || (held > self.bytes && held + more > ceiling / 2) {
            return Err(Error::busy());
        }
        self.record(&mut used, self.bytes + more);
        Ok(())
    }

    /// Sets the reservation to `bytes`, even if there is no room. Use it for the results of work
    /// that cannot be undone. Other requests are then refused until there is room again.
    pub fn resize(&mut self, bytes: usize) {
        self.record(&mut self.budget.used.lock(), bytes);
    }

    fn record(&mut self, used: &mut Used, bytes: usize) {
        used.by_all = used.by_all + bytes - self.bytes;
        if let Some(holder) = self.holder {
            let held = used.by_holder.remove(&holder).unwrap_or_default() + bytes - self.bytes;
            used.by_holder.extend((held > 0).then_some((holder, held)));
        }
        self.bytes = bytes;
    }
}

impl Reservation<'static> {
    /// Resizes the reservation to the body of `response`, and keeps it until that has been sent.
    pub async fn hold_until_sent(mut self, response: Response) -> Response {
        let (head, body) = response.into_parts();
        let Ok(bytes) = to_bytes(body, usize::MAX).await else {
            return Error::busy().into_response();
        };
        self.resize(bytes.len());
        Response::from_parts(head, Body::from(holding(bytes, self)))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Runs `read` to fetch the data for a page, and reserves memory for that data. `read` returns the
/// data and its size. Use this in a handler that must wait for something else before it calls
/// [`make_page`].
pub async fn gather<T>(
    read: impl Future<Output = Result<(T, usize), Error>>,
) -> Result<(T, Reservation<'static>), Error> {
    let (_turn, mut share) = (PAGE_TURNS.take().await?, ANSWERS.share());
    share.grow_to(2 * SMALL_BYTES)?;
    let (gathered, bytes) = read.await?;
    share.grow_to(bytes).map(|()| (gathered, share))
}

/// Middleware that charges a response to the budget. Use it on read-only routes whose responses can
/// be large.
pub async fn page(request: Request, next: Next) -> Result<Response, Error> {
    make_page(async { Ok(next.run(request).await) }).await
}

/// Like [`page`], but called from inside a handler. The handler can then wait for something first,
/// without holding a turn.
pub async fn make_page(
    make: impl Future<Output = Result<Response, Error>>,
) -> Result<Response, Error> {
    let _turn = PAGE_TURNS.take().await?;
    // Fail early if slow readers hold the whole budget, rather than build a page and discard it.
    ANSWERS.share().grow_to(2 * SMALL_BYTES)?;
    let (response, mut share) = (make.await?, ANSWERS.share());
    share.grow_to(response.body().size_hint().lower() as usize)?;
    Ok(share.hold_until_sent(response).await)
}

/// Reads the body of another service's response, which has announced `length` bytes, and charges it
/// to the response budget until the client has received it. Returns `None` if the body breaks off
/// or is longer than announced.
pub async fn receive(body: Body, length: usize) -> Result<Option<Bytes>, Error> {
    let mut share = ANSWERS.share();
    share.grow_to(length)?;
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(length));
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) if bytes.len() + chunk.len() <= length => bytes.extend_from_slice(&chunk),
            _ => return Ok(None),
        }
    }
    Ok((bytes.len() == length).then(|| holding(bytes.into(), share)))
}

/// Charges `bytes` to the response budget if they are large, on behalf of the gRPC client `holder`.
/// Returns `None` if there is no room.
pub(crate) fn answer(bytes: Bytes, holder: Option<Holder>) -> Option<Bytes> {
    if bytes.len() <= SMALL_BYTES {
        return Some(bytes);
    }
    let mut share = Reservation { budget: &ANSWERS, holder, bytes: 0 };
    share.grow_to(bytes.len()).ok()?;
    Some(holding(bytes, share))
}

/// Attaches `guard` to `bytes`, so that it is dropped only when no part of them is held any longer.
/// A connection keeps unsent bytes even after the body that they came from has ended.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_holder_leaves_half_of_each_bound_to_the_others() {
        let (budget, turns) = (Budget::new(16 * SMALL_BYTES), FairSemaphore::new(4));
        let take_all = async || {
            let share = || {
                let mut share = budget.share();
                share.grow_to(2 * SMALL_BYTES).ok().map(|()| share)
            };
            let taken: Vec<_> = std::iter::from_fn(|| turns.try_take()).collect();
            assert!(turns.take().await.is_err());
            (Vec::from_iter(std::iter::from_fn(share)), taken)
        };
        let first = on_behalf_of(Some([1; 32]), take_all()).await;
        let second = on_behalf_of(Some([2; 32]), take_all()).await;
        assert_eq!([&first, &second].map(|it| (it.0.len(), it.1.len())), [(4, 2); 2]);
        drop((first, second));
        let alone = on_behalf_of(None, take_all()).await;
        assert_eq!((alone.0.len(), alone.1.len()), (8, 4));
        drop(alone);
        let whole = async { budget.share().grow_to(16 * SMALL_BYTES) };
        assert!(on_behalf_of(Some([1; 32]), whole).await.is_ok());
        assert!(budget.used.lock().by_holder.is_empty());
    }

    #[tokio::test]
    async fn received_body_is_charged_until_it_is_dropped_and_must_have_its_announced_length() {
        let receive = async |sent, announced| {
            on_behalf_of(Some([3; 32]), receive(vec![0; sent].into(), announced)).await
        };
        let held = || ANSWERS.used.lock().by_holder.get(&[3; 32]).copied();
        let bytes = receive(20_000, 20_000).await.unwrap().unwrap();
        assert_eq!(held(), Some(20_000));
        assert_eq!(receive(1, 64 << 20).await.unwrap_err().status(), 503);
        drop(bytes);
        assert!(
            receive(9, 10).await.unwrap().is_none() && receive(11, 10).await.unwrap().is_none()
        );
        assert_eq!(held(), None);
    }

    #[tokio::test]
    async fn response_is_charged_even_past_the_limit_and_keeps_others_out_until_it_is_sent() {
        static BUDGET: Budget = Budget::new(4 * SMALL_BYTES);
        let has_room = || BUDGET.share().grow_to(1).is_ok();
        let response = Response::new(vec![0; 6 * SMALL_BYTES].into());
        let body = BUDGET.share().hold_until_sent(response).await.into_body();
        let unsent = to_bytes(body, usize::MAX).await.unwrap();
        assert!(unsent.len() == 6 * SMALL_BYTES && !has_room());
        drop(unsent);
        assert!(has_room());
    }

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
