//! A queue for many senders and many receivers, bounded both in items and in bytes.
//!
//! A queue accepts an item whenever it is below both limits. An item of any size therefore gets
//! through, and senders that wait for room exceed the byte limit by at most one item. Metrics
//! record the queue's depth and the time that items wait in it. Queues with the same name are
//! summed in those metrics.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, LazyLock},
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use selvage_telemetry::metrics::{self, Family, Gauge, Histogram};
use tokio::{sync::Notify, time::Instant};

/// How much a queue holds before senders must wait.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The limit on the number of items.
    pub items: usize,
    /// The limit on the items' total size, as reported by their senders.
    pub bytes: usize,
}

/// The error of sending to a queue whose receivers have all been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the queue is closed")]
pub struct Closed;

/// Creates a queue. `name`, such as `coordinator.free`, labels its metrics.
pub fn bounded<T>(name: &'static str, limits: Limits) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared {
        limits,
        state: Mutex::new(State { items: VecDeque::new(), bytes: 0, senders: 1, receivers: 1 }),
        filled: Notify::new(),
        drained: Notify::new(),
        meters: Metrics::named(name),
    });
    (Sender(Arc::clone(&shared)), Receiver(shared))
}

/// Returns the gauge that counts the items in the queues called `name`, so that it can also be
/// registered under another metric name.
pub fn depth(name: &'static str) -> Gauge {
    Metrics::named(name).items
}

/// The sending half of a queue.
pub struct Sender<T>(Arc<Shared<T>>);

impl<T> Sender<T> {
    /// Waits for room, and adds `item`, whose size is `bytes`. Cancelling the call drops the item.
    pub async fn send(&self, item: T, bytes: usize) -> Result<(), Closed> {
        let mut item = Some(item);
        self.with_room(|state| {
            if let Some(item) = item.take() {
                state.items.push_back(self.0.entry(&mut state.bytes, item, bytes));
            }
        })
        .await?;
        self.0.filled.notify_waiters();
        Ok(())
    }

    /// Waits until the queue has room for an item. Safe to cancel.
    pub async fn room(&self) -> Result<(), Closed> {
        self.with_room(|_| ()).await
    }

    /// Adds `item` regardless of the limits. Call it only right after [`Sender::room`] has
    /// returned.
    pub fn push(&self, item: T, bytes: usize) {
        let state = &mut *self.0.state.lock();
        state.items.push_back(self.0.entry(&mut state.bytes, item, bytes));
        self.0.filled.notify_waiters();
    }

    /// Waits until every receiver has been dropped.
    pub async fn closed(&self) {
        self.0.wait(&self.0.drained, |state| (state.receivers == 0).then_some(())).await;
    }

    async fn with_room(&self, mut then: impl FnMut(&mut State<T>)) -> Result<(), Closed> {
        let Limits { items, bytes } = self.0.limits;
        let ready = |state: &mut State<T>| {
            let room = state.items.is_empty() || (state.items.len() < items && state.bytes < bytes);
            if state.receivers == 0 { Some(Err(Closed)) } else { room.then(|| then(state)).map(Ok) }
        };
        self.0.wait(&self.0.drained, ready).await
    }
}

/// The receiving half of a queue.
pub struct Receiver<T>(Arc<Shared<T>>);

impl<T> Receiver<T> {
    /// Waits for the oldest item. Returns `None` once the queue is empty and every sender has been
    /// dropped. Safe to cancel.
    pub async fn recv(&self) -> Option<T> {
        let ready = |state: &mut State<T>| match self.0.take(state) {
            None if state.senders > 0 => None,
            taken => Some(taken),
        };
        self.0.wait(&self.0.filled, ready).await
    }

    /// Takes the oldest item without waiting, if there is one.
    pub fn try_recv(&self) -> Option<T> {
        self.0.take(&mut self.0.state.lock())
    }

    /// Puts an item back at the front regardless of the limits, so that returning unfinished work
    /// never blocks.
    pub fn requeue(&self, item: T, bytes: usize) {
        let state = &mut *self.0.state.lock();
        state.items.push_front(self.0.entry(&mut state.bytes, item, bytes));
        self.0.filled.notify_waiters();
    }

    /// Converts the receiver into a stream, for example to pass to a gRPC call.
    pub fn into_stream(self) -> impl Stream<Item = T> {
        stream::unfold(self, |queue| async { Some((queue.recv().await?, queue)) })
    }
}

struct Shared<T> {
    limits: Limits,
    state: Mutex<State<T>>,
    /// Notified when an item is added or a sender is dropped.
    filled: Notify,
    /// Notified when an item is removed or a receiver is dropped.
    drained: Notify,
    meters: Metrics,
}

struct State<T> {
    items: VecDeque<Queued<T>>,
    bytes: usize,
    senders: usize,
    receivers: usize,
}

struct Queued<T> {
    item: T,
    bytes: usize,
    since: Instant,
}

impl<T> Shared<T> {
    /// Calls `ready` now and after each `change`, until it returns a result.
    async fn wait<R>(
        &self,
        change: &Notify,
        mut ready: impl FnMut(&mut State<T>) -> Option<R>,
    ) -> R {
        loop {
            // Subscribe before checking the state, so that a change right after the check is not
            // missed.
            let changed = pin!(change.notified());
            if let Some(result) = ready(&mut self.state.lock()) {
                return result;
            }
            changed.await;
        }
    }

    /// Counts `item` in `total` and in the metrics, and wraps it for queueing.
    fn entry(&self, total: &mut usize, item: T, bytes: usize) -> Queued<T> {
        *total += bytes;
        self.meters.items.inc();
        self.meters.bytes.inc_by(bytes as i64);
        Queued { item, bytes, since: Instant::now() }
    }

    fn take(&self, state: &mut State<T>) -> Option<T> {
        let Queued { item, bytes, since } = state.items.pop_front()?;
        state.bytes -= bytes;
        self.meters.items.dec();
        self.meters.bytes.dec_by(bytes as i64);
        self.meters.wait.observe(since.elapsed().as_secs_f64());
        self.drained.notify_waiters();
        Some(item)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        self.meters.items.dec_by(state.items.len() as i64);
        self.meters.bytes.dec_by(state.bytes as i64);
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.state.lock().senders += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.state.lock().senders -= 1;
        self.0.filled.notify_waiters();
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.0.state.lock().receivers += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.receivers -= 1;
        // The last receiver drops the unread items. They may hold reply channels, whose other ends
        // must learn that no reply will come.
        let unread: Vec<T> =
            std::iter::from_fn(|| (state.receivers == 0).then(|| self.0.take(&mut state))?)
                .collect();
        drop(state);
        drop(unread);
        self.0.drained.notify_waiters();
    }
}

struct Metrics {
    items: Gauge,
    bytes: Gauge,
    wait: Histogram,
}

impl Metrics {
    fn named(name: &'static str) -> Self {
        static ITEMS: LazyLock<Family<Gauge>> = LazyLock::new(|| {
            metrics::register("selvage_queue_items", "Items in a queue", Family::default())
        });
        static BYTES: LazyLock<Family<Gauge>> = LazyLock::new(|| {
            metrics::register("selvage_queue_bytes", "Bytes in a queue", Family::default())
        });
        static WAIT: LazyLock<Family<Histogram>> = LazyLock::new(|| {
            let family = Family::new_with_constructor(metrics::seconds);
            metrics::register("selvage_queue_wait_seconds", "Time spent in a queue", family)
        });
        let label = [("queue", name)];
        Self {
            items: ITEMS.get_or_create_owned(&label),
            bytes: BYTES.get_or_create_owned(&label),
            wait: WAIT.get_or_create_owned(&label),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn either_limit_holds_senders_back_until_an_item_is_taken() {
        for bytes in [1, 50] {
            let items = if bytes == 1 { 2 } else { 9 };
            let (sender, receiver) = bounded("test.limits", Limits { items, bytes: 100 });
            sender.send(1, bytes).await.unwrap();
            sender.send(2, bytes).await.unwrap();
            let mut third = pin!(sender.send(3, bytes));
            assert_eq!(third.as_mut().now_or_never(), None);

            assert_eq!(receiver.recv().await, Some(1));
            assert_eq!(third.await, Ok(()));
        }
    }

    #[tokio::test]
    async fn item_put_back_comes_first_even_when_full() {
        let (sender, receiver) = bounded("test.put_back", Limits { items: 1, bytes: 1 });
        sender.send("new", 1000).await.unwrap();
        receiver.requeue("old", 1000);
        assert_eq!(receiver.0.meters.bytes.get(), 2000);
        drop(sender);

        assert_eq!(receiver.recv().await, Some("old"));
        assert_eq!(receiver.recv().await, Some("new"));
        assert_eq!(receiver.recv().await, None);
        assert_eq!(receiver.0.meters.items.get(), 0);
    }

    #[tokio::test]
    async fn last_receiver_leaving_frees_waiting_senders_and_unread_items() {
        let (sender, receiver) = bounded("test.closed", Limits { items: 1, bytes: 1 });
        let item = Arc::new(());
        sender.send(Arc::clone(&item), 1).await.unwrap();
        let mut waiting = pin!(sender.send(Arc::new(()), 1));
        assert_eq!(waiting.as_mut().now_or_never(), None);

        drop(receiver);
        assert_eq!(waiting.await, Err(Closed));
        assert_eq!(Arc::strong_count(&item), 1);
    }
}
