//! Keeps an issuer's public keys, and fetches them again when they are old or when a token names an
//! unknown one.
//!
//! Anybody can send a token with a made-up key id, so fetches are spaced out. Such a token waits
//! for the next fetch instead of being refused, because its key may really be new.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use selvage_telemetry::Causes;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use super::fetch::{FetchError, Published};

/// The least time between the starts of two fetches.
const PAUSE: Duration = Duration::from_secs(2);
/// Keys of this age are fetched again, so that a key that the issuer has withdrawn stops working.
const FRESH_AGE_MAX: Duration = Duration::from_secs(300);
/// While the issuer does not answer, its keys are used up to this age.
const USABLE_AGE_MAX: Duration = Duration::from_secs(3600);
/// The most requests that wait for a fetch. Further ones are answered from the cache alone.
const WAITERS_MAX: usize = 256;

type Fetch = Box<dyn Fn() -> BoxFuture<'static, Result<Published, FetchError>> + Send + Sync>;

/// The cache of what one issuer publishes.
pub(super) struct KeyCache {
    issuer: String,
    fetch: Fetch,
    state: Mutex<State>,
    /// When the last fetch began. The lock is held during a fetch.
    last_start: tokio::sync::Mutex<Option<Instant>>,
    waiters: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    /// The result of the last successful fetch, and when that began.
    fetched: Option<(Arc<Published>, Instant)>,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
}

impl KeyCache {
    pub(super) fn new(issuer: &str, fetch: Fetch) -> Arc<Self> {
        Arc::new(Self {
            issuer: issuer.into(),
            fetch,
            state: Mutex::default(),
            last_start: tokio::sync::Mutex::default(),
            waiters: Arc::new(Semaphore::new(WAITERS_MAX)),
        })
    }

    /// Returns keys by which a token with this key id can be judged: ones that include the key, or
    /// else ones that were fetched after this call began. Returns `None` if neither can be had.
    pub(super) async fn get(self: &Arc<Self>, key_id: Option<&str>) -> Option<Arc<Published>> {
        let asked = Instant::now();
        if let fresh @ Some(_) = self.cached(key_id, FRESH_AGE_MAX) {
            return fresh;
        }
        let is_failing = self.state.lock().failure.is_some();
        // During an outage, a token whose key is known does not wait for the issuer.
        let is_served = is_failing && self.cached(key_id, USABLE_AGE_MAX).is_some();
        let is_needless = is_served && self.last_start.try_lock().is_err();
        if !is_needless && let Ok(place) = Arc::clone(&self.waiters).try_acquire_owned() {
            // A separate task finishes the fetch for the other waiters if this request is dropped.
            let (cache, key_id) = (Arc::clone(self), key_id.map(String::from));
            let refreshed = tokio::spawn(async move {
                cache.refresh(key_id.as_deref(), asked).await;
                drop(place);
            });
            if !is_served {
                let _ = refreshed.await;
            }
        }
        let newer = self.state.lock().fetched.clone().filter(|it| it.1 >= asked);
        newer.map(|it| it.0).or_else(|| self.cached(key_id, USABLE_AGE_MAX))
    }

    /// Returns the cached keys, if they include this one and are no older than `age_max`.
    fn cached(&self, key_id: Option<&str>, age_max: Duration) -> Option<Arc<Published>> {
        let (published, since) = self.state.lock().fetched.clone()?;
        let has_key = published.keys.iter().any(|key| key.answers_to(key_id));
        (has_key && since.elapsed() <= age_max).then_some(published)
    }

    /// Fetches the keys, unless another request's fetch has served a request that came at `asked`.
    async fn refresh(&self, key_id: Option<&str>, asked: Instant) {
        let mut last_start = self.last_start.lock().await;
        if *last_start >= Some(asked) || self.cached(key_id, FRESH_AGE_MAX).is_some() {
            return;
        }
        if let Some(last) = *last_start {
            sleep_until(last + PAUSE).await;
        }
        let start = *last_start.insert(Instant::now());
        let outcome = (self.fetch)().await;
        let (issuer, mut state) = (self.issuer.as_str(), self.state.lock());
        match outcome {
            Ok(published) => {
                if state.failure.take().is_some() || state.fetched.is_none() {
                    tracing::info!(issuer, keys = published.keys.len(), "fetched an issuer's keys");
                }
                state.fetched = Some((Arc::new(published), start));
            }
            Err(error) => {
                let cause = Causes(&error).to_string();
                if state.failure.as_ref() != Some(&cause) {
                    tracing::warn!(issuer, "cannot fetch an issuer's keys: {cause}");
                }
                state.failure = Some(cause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use serde_json::json;
    use tokio::time::sleep;

    use super::{super::token::PublicKey, *};

    /// The id of the key that an issuer publishes, unless it is down, and how often it was asked.
    type Issuer = Arc<Mutex<(Option<&'static str>, usize)>>;

    fn cache() -> (Arc<KeyCache>, Issuer) {
        let issuer = Arc::new(Mutex::new((Some("old"), 0)));
        let shared = Arc::clone(&issuer);
        let fetch: Fetch = Box::new(move || {
            shared.lock().1 += 1;
            let id = shared.lock().0;
            Box::pin(async move {
                sleep(Duration::from_millis(100)).await;
                let id = id.ok_or(FetchError::TooManyKeys)?;
                let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": "AAAA", "kid": id});
                Ok(Published {
                    keys: vec![PublicKey::parse(&jwk).unwrap()],
                    ..Published::default()
                })
            })
        });
        (KeyCache::new("test", fetch), issuer)
    }

    /// Returns whether the issuer has the key, or `None` if that cannot be told.
    async fn has(cache: &Arc<KeyCache>, id: &str) -> Option<bool> {
        Some(cache.get(Some(id)).await?.keys[0].answers_to(Some(id)))
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_key_is_found_at_once_and_made_up_ones_cause_one_fetch_in_two_seconds() {
        let (cache, issuer) = cache();
        assert_eq!(join_all((0..50).map(|_| has(&cache, "old"))).await, [Some(true); 50]);
        assert_eq!(issuer.lock().1, 1);
        issuer.lock().0 = Some("new");
        assert_eq!(has(&cache, "new").await, Some(true));

        let began = Instant::now();
        for _ in 0..10 {
            assert_eq!(join_all((0..50).map(|_| has(&cache, "made-up"))).await, [Some(false); 50]);
        }
        assert_eq!(issuer.lock().1, 12);
        assert!(began.elapsed() >= 10 * PAUSE);
    }

    #[tokio::test(start_paused = true)]
    async fn a_withdrawn_key_lasts_five_minutes_and_an_outage_is_bridged_for_an_hour() {
        let (cache, issuer) = cache();
        assert_eq!(has(&cache, "old").await, Some(true));
        issuer.lock().0 = Some("new");
        sleep(FRESH_AGE_MAX - PAUSE).await;
        assert_eq!(has(&cache, "old").await, Some(true));
        sleep(PAUSE).await;
        assert_eq!(has(&cache, "old").await, Some(false));

        issuer.lock().0 = None;
        sleep(USABLE_AGE_MAX - 5 * PAUSE).await;
        assert_eq!([has(&cache, "new").await, has(&cache, "other").await], [Some(true), None]);
        let began = Instant::now();
        assert_eq!((has(&cache, "new").await, began.elapsed()), (Some(true), Duration::ZERO));
        sleep(5 * PAUSE).await;
        assert_eq!(has(&cache, "new").await, None);
        issuer.lock().0 = Some("new");
        assert_eq!(has(&cache, "new").await, Some(true));
    }
}
