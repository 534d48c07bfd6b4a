//! The bound on the memory that a process's JSON requests, and its answers to readers, hold, however
//! many clients it has and however slow they are. Where there are several API keys, none gets more than
//! half of a bound.

mod turns;

use std::{collections::BTreeMap, sync::LazyLock};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::Request,
    middleware::Next,
    response::Response,
};
use http::StatusCode;
use parking_lot::Mutex;

pub use self::turns::{Turn, Turns};
use super::Error;

/// Request bodies, from their first byte until their events are on record.
pub static REQUESTS: Budget = Budget::new(64 << 20);
/// Pages and large gRPC answers, until their clients have taken them.
static ANSWERS: Budget = Budget::new(128 << 20);
/// Making a page takes several times its size.
static PAGE_TURNS: LazyLock<Turns> = LazyLock::new(|| Turns::new(4));

/// Up to this size, a body may also use a reserve of half the budget, so that large ones cannot keep
/// it out. It always counts as this size.
const SMALL_BYTES: usize = 8 << 10;

/// The digest of an API key.
type Holder = [u8; 32];

tokio::task_local! {
    static HOLDER: Option<Holder>;
}

/// Runs `request`, and counts what it takes against the share of `holder`, if there is one.
pub(super) async fn on_behalf_of<T>(holder: Option<Holder>, request: impl Future<Output = T>) -> T {
    HOLDER.scope(holder, request).await
}

fn holder() -> Option<Holder> {
    HOLDER.try_with(|holder| *holder).ok().flatten()
}

/// A number of bytes that many share.
pub struct Budget {
    bytes_max: usize,
    used: Mutex<Used>,
}

struct Used {
    by_all: usize,
    by_holder: BTreeMap<Holder, usize>,
}

/// A part of a [`Budget`], which is given back when this is dropped.
pub struct Share<'a> {
    budget: &'a Budget,
    holder: Option<Holder>,
    bytes: usize,
}

impl Budget {
    const fn new(bytes_max: usize) -> Self {
        Self { bytes_max, used: Mutex::new(Used { by_all: 0, by_holder: BTreeMap::new() }) }
    }

    /// A share of nothing yet.
    pub fn share(&self) -> Share<'_> {
        Share { budget: self, holder: holder(), bytes: 0 }
    }
}

impl Share<'_> {
    /// Makes it `bytes` in all, if there is room. It never waits, as those who waited would hold
    /// memory too.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Budget { bytes_max, used } = self.budget;
        let ceiling = if bytes <= SMALL_BYTES { bytes_max + bytes_max / 2 } else { *bytes_max };
        let more = bytes.max(SMALL_BYTES).saturating_sub(self.bytes);
        if more == 0 {
            return Ok(());
        }
        let mut used = used.lock();
        let held = self.holder.and_then(|it| used.by_holder.get(&it).copied()).unwrap_or_default();
        // A holder's only request may be as large as anybody's.
        if used.by_all + more > ceiling || (held > self.bytes && held + more > ceiling / 2) {
            return Err(busy());
        }
        used.by_all += more;
        used.by_holder.extend(self.holder.map(|holder| (holder, held + more)));
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        let Used { by_all, by_holder } = &mut *self.budget.used.lock();
        *by_all -= self.bytes;
        if let Some(holder) = self.holder
            && let Some(held) = by_holder.remove(&holder).filter(|held| *held > self.bytes)
        {
            by_holder.insert(holder, held - self.bytes);
        }
    }
}

/// Reads what a page will be made of, for a handler that must wait for something before it calls
/// [`make_page`]. `read` also tells the size of that, for which the share then stands in.
pub async fn gather<T>(
    read: impl Future<Output = Result<(T, usize), Error>>,
) -> Result<(T, Share<'static>), Error> {
    let (_turn, mut share) = (PAGE_TURNS.take().await?, ANSWERS.share());
    share.grow_to(2 * SMALL_BYTES)?;
    let (gathered, bytes) = read.await?;
    share.grow_to(bytes).map(|()| (gathered, share))
}

/// Middleware for a route that only reads, and whose answers can be large.
pub async fn page(request: Request, next: Next) -> Result<Response, Error> {
    make_page(async { Ok(next.run(request).await) }).await
}

/// As [`page`], for a handler that first waits for something, and must hold no turn meanwhile.
pub async fn make_page(
    make: impl Future<Output = Result<Response, Error>>,
) -> Result<Response, Error> {
    let _turn = PAGE_TURNS.take().await?;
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

    #[tokio::test(start_paused = true)]
    async fn one_holder_leaves_half_of_each_bound_to_the_others() {
        let (budget, turns) = (Budget::new(16 * SMALL_BYTES), Turns::new(4));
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
