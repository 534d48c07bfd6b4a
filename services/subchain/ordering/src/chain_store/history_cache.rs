//! The histories that have recently been read from the blocks.
//!
//! Blocks never change, so a reading stays right, and the next one continues where it stopped. That
//! also holds for a reading that was cancelled, so the retries of a request make progress.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_event::{Correction, Event};
use selvage_ledger::Height;

/// A reading keeps this much of its events' JSON in memory. The rest is read again when needed.
const JSON_BYTES_MAX: usize = 16 << 20;
/// The cache drops its oldest readings beyond this size or this number, but never its newest.
const CACHE_BYTES_MAX: usize = 64 << 20;
const READINGS_MAX: usize = 256;

/// Where an event's JSON is.
#[derive(Clone)]
pub(super) enum Source {
    Memory(Bytes),
    Block(Height),
}

/// A committed event of an entity.
pub(super) struct Committed {
    pub(super) at: Height,
    pub(super) id: String,
    pub(super) correction: Option<Correction>,
    pub(super) source: Source,
}

/// An entity's committed events, as far as they have been read.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) entity: String,
    pub(super) events: Vec<Committed>,
    /// The position in the index from which the reading continues.
    pub(super) next: u64,
    bytes: usize,
}

impl Reading {
    pub(super) fn push(&mut self, at: Height, event: &Event) {
        let source = if self.bytes + event.json.len() <= JSON_BYTES_MAX {
            self.bytes += event.json.len();
            // The JSON is copied, because a slice would keep its whole block in memory.
            Source::Memory(Bytes::copy_from_slice(&event.json))
        } else {
            Source::Block(at)
        };
        let (id, correction) = (event.id.clone(), event.correction.clone());
        self.bytes += size_of::<Committed>() + id.len();
        self.bytes += correction.as_ref().map_or(0, |it| it.corrects.len());
        self.events.push(Committed { at, id, correction, source });
    }
}

/// The readings, least recently used first.
#[derive(Default)]
pub(super) struct HistoryCache(Mutex<VecDeque<Reading>>);

impl HistoryCache {
    /// Removes and returns the reading of `entity`, or starts one. A second reader of the entity
    /// therefore starts afresh, and never waits for the first.
    pub(super) fn take(&self, entity: &str) -> Reading {
        let mut readings = self.0.lock();
        let place = readings.iter().position(|it| it.entity == entity);
        let found = place.and_then(|place| readings.remove(place));
        found.unwrap_or_else(|| Reading { entity: entity.into(), ..Reading::default() })
    }

    /// Stores `reading`, unless another reader has got further meanwhile.
    pub(super) fn put(&self, reading: Reading) {
        let mut readings = self.0.lock();
        if readings.iter().any(|it| it.entity == reading.entity && it.next > reading.next) {
            return;
        }
        readings.retain(|it| it.entity != reading.entity);
        let mut bytes = reading.bytes + readings.iter().map(|it| it.bytes).sum::<usize>();
        while (bytes > CACHE_BYTES_MAX || readings.len() >= READINGS_MAX)
            && let Some(oldest) = readings.pop_front()
        {
            bytes -= oldest.bytes;
        }
        readings.push_back(reading);
    }
}
