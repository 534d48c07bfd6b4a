//! Reads the feed, and delivers one event after another.
//!
//! The cursor passes an event only after the receiver has accepted it, so delivery is in order and
//! at least once. A server has few feed slots, so the forwarder holds one only while it is making
//! progress. It polls the chain's newest hash, reads the feed up to the end when that changes, and
//! closes the feed as soon as a delivery fails.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use axum::BoxError;
use parking_lot::Mutex;
use reqwest::StatusCode;
use selvage_client::rest::{self, Client, Feed, FeedEvent, Status};
use selvage_config::{Endpoint, Interval, Retry, Server};
use selvage_net::Backoff;
use selvage_serve::Listener;
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    cursor::{self, CursorFile, Position},
    error::Error,
    event::{Event, Filter, Statuses},
    message::Message,
    progress::{self, Progress},
    receiver::{Failure, Receiver},
};

/// How often a forwarder that has caught up asks whether the chain has a new block.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How often a busy forwarder saves its cursor. A crash repeats the deliveries since the last save.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// What to deliver, and where.
pub struct Options {
    /// The name of the chain.
    pub chain: String,
    /// The events to deliver.
    pub filter: Filter,
    /// Where to deliver them.
    pub receiver: Receiver,
    /// The directory that keeps the cursor.
    pub data: PathBuf,
    /// A cursor of the feed, or `now`. It replaces the stored cursor the first time it is given.
    pub cursor: Option<String>,
    /// The address on which to serve metrics.
    pub monitoring: Option<Endpoint>,
}

/// Why the forwarder has stopped reading the feed.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Fatal(#[from] Error),
    #[error("cannot read the feed")]
    Feed(#[source] rest::Error),
    #[error("the feed has sent an event that cannot be read")]
    Garbled(#[from] serde_json::Error),
    #[error("the chain has no Committer, so its events get no outcome; select the status ordered")]
    NoCommitter,
}

impl From<rest::Error> for Interruption {
    fn from(error: rest::Error) -> Self {
        match error.status() {
            Some(409) => Error::Forked(error).into(),
            Some(400 | 422) => Error::Invalid(error).into(),
            // Even 401 and 404 pass: a new key takes a while to reach the server, and a chain may
            // be created later.
            _ => Self::Feed(error),
        }
    }
}

/// Delivers events until `stop`. It needs a runtime with several threads.
///
/// `connect` makes a client of the chain's server. It is called again after each failure to read
/// the feed, so that a CA file that has been replaced takes effect.
pub async fn run(
    connect: impl Fn() -> Result<Client, BoxError>,
    options: Options,
    stop: CancellationToken,
) -> Result<(), Error> {
    let (client, store) = (connect().map_err(Error::Client)?, CursorFile::open(&options.data)?);
    let finished = store.position.cursor.as_deref().and_then(cursor::block).unwrap_or(0);
    let progress = Arc::new(Mutex::new(Progress { finished, ..Progress::default() }));
    if let Some(endpoint) = options.monitoring.clone() {
        let listener = Listener::bind(&Server { endpoint, ..Server::default() }).await?;
        tokio::spawn(progress::serve(listener, Arc::clone(&progress), stop.clone()));
    }
    tracing::info!("forwarding the events of {} to {}", options.chain, options.receiver.origin());

    let backoff = Backoff::new(&Retry {
        initial_interval: Interval::millis(250),
        multiplier: 2.0,
        max_interval: Interval::seconds(30),
        max_elapsed_time: Interval::seconds(0),
    });
    let saved_at = Instant::now();
    let mut forwarder =
        Forwarder { options, client, store, progress, backoff, saved_at, feed: None };
    let error = stop.run_until_cancelled(forwarder.run(connect)).await;
    forwarder.store.save()?;
    error.map_or(Ok(()), Err)
}

struct Forwarder {
    options: Options,
    client: Client,
    store: CursorFile,
    progress: Arc<Mutex<Progress>>,
    backoff: Backoff,
    /// When the position was last saved between two events.
    saved_at: Instant,
    /// The open feed, while the forwarder is catching up.
    feed: Option<Feed>,
}

impl Forwarder {
    /// Follows the chain, and retries after each fault that can pass. Returns the first that cannot.
    async fn run(&mut self, connect: impl Fn() -> Result<Client, BoxError>) -> Error {
        loop {
            let fault = match self.follow().await {
                Err(Interruption::Fatal(error)) => return error,
                Err(fault) => fault,
            };
            if let Err(error) = self.pause_after(&fault, Duration::ZERO).await {
                return error;
            }
            // If a file is being replaced just now, the next failure tries again.
            if let Ok(client) = connect() {
                self.client = client;
            }
        }
    }

    async fn follow(&mut self) -> Result<Infallible, Interruption> {
        self.move_to_requested_cursor().await?;
        let mut delivered_up_to = None;
        loop {
            let newest = self.newest_block().await?;
            if newest.is_none() || newest != delivered_up_to {
                self.catch_up().await?;
                delivered_up_to = newest;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn move_to_requested_cursor(&mut self) -> Result<(), Interruption> {
        let (Options { chain, filter, cursor, .. }, store) = (&self.options, &mut self.store);
        let Some(requested) = cursor.as_deref().filter(|_| *cursor != store.position.requested)
        else {
            return Ok(());
        };
        // The server checks the cursor first, so that a mistyped one cannot replace the stored one.
        // No event is read from this feed, which ends before any block that the chain gets later.
        let mut feed = self.client.chain(chain).feed(&filter.query(cursor.clone())).await?;
        if requested == "now" {
            // This feed is empty, and reading it replaces the word by a cursor.
            feed.next().await?;
        }
        let start = feed.cursor().unwrap_or(requested).to_owned();
        self.progress.lock().finished = cursor::block(&start).unwrap_or(0);
        store.position = Position { cursor: Some(start.clone()), requested: cursor.clone() };
        store.save().map_err(Error::from)?;
        tracing::info!("starting after the cursor {start}");
        Ok(())
    }

    /// Records the chain's height, and returns the hash of its newest block.
    async fn newest_block(&self) -> Result<Option<String>, rest::Error> {
        let chains = self.client.chains().await?;
        let chain = chains.into_iter().find(|chain| chain.name == self.options.chain);
        Ok(chain.and_then(|chain| {
            self.progress.lock().height = chain.block_count;
            chain.latest_block_hash
        }))
    }

    /// Delivers the events in the blocks that the chain has now.
    async fn catch_up(&mut self) -> Result<(), Interruption> {
        let height = self.progress.lock().height;
        // A feed that ends soon after an event does not say which later events the server filtered
        // out. A feed without events does, so the last one that is read must be such a feed.
        while self.read_feed().await? {}
        self.store.save().map_err(Error::from)?;
        self.note_success();
        let mut progress = self.progress.lock();
        (progress.finished, progress.recorded_at) = (height.max(progress.finished), None);
        Ok(())
    }

    /// Handles the feed's events up to its end, and moves the position there. Returns whether there
    /// were any.
    async fn read_feed(&mut self) -> Result<bool, Interruption> {
        let mut has_events = false;
        while let Some(event) = self.next_event().await? {
            has_events = true;
            self.handle(&event).await?;
            self.store.position.cursor = Some(event.cursor);
            self.note_success();
            if self.saved_at.elapsed() >= SAVE_INTERVAL {
                self.store.save().map_err(Error::from)?;
                self.newest_block().await?;
                self.saved_at = Instant::now();
            }
        }
        if let Some(end) = self.feed.take().as_ref().and_then(Feed::cursor) {
            self.store.position.cursor = Some(end.into());
        }
        Ok(has_events)
    }

    async fn next_event(&mut self) -> Result<Option<FeedEvent>, rest::Error> {
        let feed = match &mut self.feed {
            Some(feed) => feed,
            None => {
                let query = self.options.filter.query(self.store.position.cursor.clone());
                self.feed.insert(self.client.chain(&self.options.chain).feed(&query).await?)
            }
        };
        feed.next().await
    }

    /// Delivers an event if the filter selects it, however many attempts that takes.
    async fn handle(&mut self, FeedEvent { cursor, json }: &FeedEvent) -> Result<(), Interruption> {
        let event: Event = serde_json::from_str(json)?;
        {
            let mut progress = self.progress.lock();
            progress.height = progress.height.max(event.block + 1);
            (progress.finished, progress.recorded_at) = (event.block, Some(event.timestamp));
        }
        // Such an event may yet commit or lose a conflict, so it can be neither sent nor skipped.
        if event.status == Status::Ordered && self.options.filter.statuses != Statuses::Ordered {
            return Err(Interruption::NoCommitter);
        }
        if !self.options.filter.selects(&event) {
            return Ok(());
        }
        let message = Message::new(&event, serde_json::from_str(json)?, cursor);
        loop {
            let attempt = self.options.receiver.post(&message).await;
            progress::count_attempt(attempt.is_ok());
            let Err(failure) = attempt else { return Ok(()) };
            let retry_after = match failure {
                Failure::Refused { status: StatusCode::GONE, .. } => return Err(Error::Gone.into()),
                Failure::Refused { retry_after, .. } => retry_after,
                Failure::Unanswered(_) | Failure::Redirected(_) => Duration::ZERO,
            };
            self.pause_after(&failure, retry_after).await?;
            // This only keeps the lag up to date, so its failure must not hold up the delivery.
            let _ = self.newest_block().await;
        }
    }

    /// Closes the feed, reports `fault`, and waits for at least `minimum` before the next attempt.
    async fn pause_after(
        &mut self,
        fault: &(dyn std::error::Error + 'static),
        minimum: Duration,
    ) -> Result<(), Error> {
        self.feed = None;
        self.store.save()?;
        let message = Causes(fault).to_string();
        if self.progress.lock().error.replace(message.clone()).as_ref() != Some(&message) {
            tracing::warn!("{message}; trying again");
        }
        tokio::join!(self.backoff.pause(), sleep(minimum));
        Ok(())
    }

    fn note_success(&mut self) {
        self.backoff.reset();
        if self.progress.lock().error.take().is_some() {
            tracing::info!("forwarding has resumed");
        }
    }
}
