//! Follows a chain's event feed, which the server sends as server-sent events.

use std::{collections::VecDeque, num::NonZero};

use reqwest::{Method, Response};
use serde::Serialize;
use sse_core::{MessageEvent, PayloadTooLargeError, SseDecoder, SseEvent};

use super::{Chain, Error, Wait, client::send};

/// The limit on the size of one message, which is several times that of the largest event.
const MESSAGE_BYTES_MAX: NonZero<usize> = NonZero::new(16 << 20).expect("it is not zero");

/// Selects the events of a [`Feed`]. The default selects every event that the chain has now.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FeedQuery {
    /// Starts after the event with this cursor or, if it is `now`, after the newest event.
    pub cursor: Option<String>,
    /// Starts with this block, unless there is a cursor.
    pub from_block: Option<u64>,
    /// Selects only the entities whose ids have this prefix.
    pub entity_prefix: Option<String>,
    /// Selects only the events of this type.
    pub event_type: Option<String>,
    /// By default each event is sent once it has its final status. `Ordered` sends it without
    /// waiting for that.
    pub wait: Option<Wait>,
    /// Whether the feed waits for new events after the newest one, instead of ending.
    pub follow: bool,
}

/// An event from a [`Feed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedEvent {
    /// The position after this event. Store it with the results of processing the event, and resume
    /// from it.
    pub cursor: String,
    /// The event as stored, with the added fields `chain`, `block`, `index` and `status`.
    pub json: String,
}

/// A reader of a chain's events, which returns each event once and in block order.
#[derive(Debug)]
pub struct Feed {
    chain: Chain,
    /// The query for the next connection. Its cursor is that of the last message consumed.
    query: FeedQuery,
    connection: Option<Connection>,
    has_heard: bool,
}

/// An open stream. A message that is incomplete when the stream breaks is discarded with it, and
/// the next connection delivers that message again.
#[derive(Debug)]
struct Connection {
    response: Response,
    decoder: SseDecoder,
    /// The decoded messages of the latest chunk that have not been consumed yet.
    messages: VecDeque<Result<MessageEvent, PayloadTooLargeError>>,
}

impl Chain {
    /// Opens a feed of the events that `query` selects.
    pub async fn feed(&self, query: &FeedQuery) -> Result<Feed, Error> {
        let connection = Some(Connection::open(self, query).await?);
        Ok(Feed { chain: self.clone(), query: query.clone(), connection, has_heard: false })
    }
}

impl Feed {
    /// Returns the next event, or `None` at the end of a feed with `follow: false`. After an error,
    /// the next call reconnects and resumes where this one stopped. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<FeedEvent>, Error> {
        let next = self.read().await;
        if !matches!(next, Ok(Some(_))) {
            self.connection = None;
        }
        next
    }

    /// Returns the position up to which the feed has been read. It also passes the blocks in which
    /// the server found no matching event.
    pub fn cursor(&self) -> Option<&str> {
        self.query.cursor.as_deref()
    }

    /// Returns whether [`Self::next`] has a buffered message, and so need not wait for the server.
    pub fn has_more_at_hand(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| !connection.messages.is_empty())
    }

    /// Returns whether the latest connection advanced the cursor or received a keep-alive comment.
    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    async fn read(&mut self) -> Result<Option<FeedEvent>, Error> {
        loop {
            let Some(connection) = &mut self.connection else {
                self.has_heard = false;
                self.connection = Some(Connection::open(&self.chain, &self.query).await?);
                continue;
            };
            let message = connection.messages.pop_front().transpose();
            let message = message.or(Err(Error::Garbled("server-sent events")))?;
            // The decoder yields no message for an id without data, and only remembers the id.
            let id = match &message {
                Some(message) => message.last_event_id.as_deref(),
                None => connection.decoder.last_event_id().map(|id| &**id),
            };
            if id.is_some() && id != self.query.cursor.as_deref() {
                (self.query.cursor, self.has_heard) = (id.map(Into::into), true);
            }
            let Some(MessageEvent { event, data, last_event_id }) = message else {
                self.has_heard |= connection.receive().await?;
                continue;
            };
            match (&*event, last_event_id) {
                ("message", Some(id)) => {
                    return Ok(Some(FeedEvent { cursor: id.to_string(), json: data }));
                }
                ("end", _) => return Ok(None),
                ("renew", _) => self.connection = None,
                ("stalled", _) => return Err(Error::NoOutcome),
                ("failure", _) => {
                    return Err(serde_json::from_str(&data).map_or(Error::Cut, Error::Refused));
                }
                _ => {}
            }
        }
    }
}

impl Connection {
    async fn open(chain: &Chain, query: &FeedQuery) -> Result<Self, Error> {
        let response = send(chain.request(Method::GET, &["feed"]).query(query)).await?;
        let decoder = SseDecoder::with_limit(MESSAGE_BYTES_MAX);
        Ok(Self { response, decoder, messages: VecDeque::new() })
    }

    /// Waits for the next chunk and decodes it. Returns whether it is a keep-alive comment.
    async fn receive(&mut self) -> Result<bool, Error> {
        let mut chunk = self.response.chunk().await.ok().flatten().ok_or(Error::Cut)?;
        let is_comment = chunk.starts_with(b":");
        while let Some(decoded) = self.decoder.next(&mut chunk) {
            match decoded {
                Ok(SseEvent::Message(mut message)) => {
                    // The decoder gives each message the capacity of the largest one so far.
                    message.data.shrink_to_fit();
                    self.messages.push_back(Ok(message));
                }
                Ok(SseEvent::Retry(_)) => {}
                Err(too_large) => self.messages.push_back(Err(too_large)),
            }
        }
        Ok(is_comment)
    }
}
