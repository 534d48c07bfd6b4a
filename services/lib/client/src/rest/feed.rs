//! Following a chain's events.

use bytes::{Buf, BytesMut};
use reqwest::{Method, Response};
use serde::Serialize;

use super::{Chain, Error, Wait, send};

/// Several times the largest event.
const MESSAGE_BYTES_MAX: usize = 16 << 20;

/// Which events a [`Feed`] gives. By default, all that the chain has now.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FeedQuery {
    /// Start after the event with this cursor or, for `now`, after the newest.
    pub cursor: Option<String>,
    /// Without a cursor, start with this block.
    pub from_block: Option<u64>,
    /// Only entities whose ids start so.
    pub entity_prefix: Option<String>,
    /// Only events of this type.
    pub event_type: Option<String>,
    /// By default each event comes with its final outcome. `Ordered` does not wait for that.
    pub wait: Option<Wait>,
    /// Whether to wait for new events in the end.
    pub follow: bool,
}

/// An event from a [`Feed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeedEvent {
    /// Store it with whatever the event caused, and start from it next time.
    pub cursor: String,
    /// The event as stored, with its `chain`, `block`, `index` and `status`.
    pub json: String,
}

/// A chain's events in block order, each once.
#[derive(Debug)]
pub struct Feed {
    chain: Chain,
    /// Its cursor is that of the last whole message.
    query: FeedQuery,
    stream: Option<Response>,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no message's end.
    searched: usize,
    has_heard: bool,
}

impl Chain {
    /// Opens a feed.
    pub async fn feed(&self, query: &FeedQuery) -> Result<Feed, Error> {
        Ok(Feed {
            stream: Some(self.open_feed(query).await?),
            chain: self.clone(),
            query: query.clone(),
            buffer: BytesMut::new(),
            searched: 0,
            has_heard: false,
        })
    }

    async fn open_feed(&self, query: &FeedQuery) -> Result<Response, Error> {
        send(self.request(Method::GET, &["feed"]).query(query)).await
    }
}

impl Feed {
    /// The next event, or `None` at the end of a feed that does not follow. After an error, the
    /// next call connects again and goes on where this one stopped. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<FeedEvent>, Error> {
        let next = self.read().await;
        if !matches!(next, Ok(Some(_))) {
            self.stream = None;
        }
        next
    }

    /// Whether [`Self::next`] has another message without waiting for the server.
    pub fn has_more_at_hand(&self) -> bool {
        self.message_end().is_some()
    }

    /// Whether the last connection did any good: it moved the cursor, or was kept alive.
    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    async fn read(&mut self) -> Result<Option<FeedEvent>, Error> {
        loop {
            let message = self.message().await?;
            let message = str::from_utf8(&message).map_err(|_| Error::Garbled("text"))?;
            let field =
                |name| message.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
            let id = field("id:").map(str::to_owned);
            self.has_heard |= field(":").is_some() || (id.is_some() && id != self.query.cursor);
            match (field("event:"), id, field("data:")) {
                (None, Some(cursor), data) => {
                    self.query.cursor = Some(cursor.clone());
                    if let Some(json) = data {
                        return Ok(Some(FeedEvent { cursor, json: json.into() }));
                    }
                }
                (Some("end"), ..) => return Ok(None),
                (Some("renew"), ..) => self.stream = None,
                (Some("stalled"), ..) => return Err(Error::NoOutcome),
                (Some("failure"), _, Some(body)) => {
                    return Err(serde_json::from_str(body).map_or(Error::Cut, Error::Refused));
                }
                _ => {}
            }
        }
    }

    /// The next whole message. One that was cut off is dropped, and comes again.
    async fn message(&mut self) -> Result<BytesMut, Error> {
        if self.stream.is_none() {
            (self.buffer, self.searched, self.has_heard) = Default::default();
            self.stream = Some(self.chain.open_feed(&self.query).await?);
        }
        loop {
            if let Some(end) = self.message_end() {
                let message = self.buffer.split_to(end);
                self.buffer.advance(2);
                self.searched = 0;
                return Ok(message);
            }
            if self.buffer.len() > MESSAGE_BYTES_MAX {
                return Err(Error::Garbled("server-sent events"));
            }
            self.searched = self.buffer.len().saturating_sub(1);
            let chunk = self.stream.as_mut().ok_or(Error::Cut)?.chunk().await;
            self.buffer.extend_from_slice(&chunk.ok().flatten().ok_or(Error::Cut)?);
        }
    }

    fn message_end(&self) -> Option<usize> {
        let end = self.buffer[self.searched..].windows(2).position(|pair| pair == b"\n\n")?;
        Some(self.searched + end)
    }
}
