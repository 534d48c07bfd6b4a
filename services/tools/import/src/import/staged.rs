//! Rows that have been read and checked, and are waiting to be sent.

use std::borrow::Cow;

use selvage_event::limits::{BULK_BYTES_MAX, BULK_EVENTS_MAX};
use serde::Deserialize;

use crate::{
    error::Error,
    notice::Notice,
    quote::quote,
    read::row::Row,
    spool::{SpoolReader, spooled},
};

/// A batch ends with the row that takes it past this size. The margin leaves room for ids and
/// signatures.
const BATCH_BYTES: usize = BULK_BYTES_MAX / 4;

#[derive(Clone, Default)]
pub(super) struct StagedRow {
    pub(super) line: u64,
    /// The event's id. If the file gives none, this is empty until the row is compared with the
    /// chain.
    pub(super) id: String,
    /// Whether `id` comes from the file, and so is already part of `request`.
    pub(super) has_own_id: bool,
    /// The row's digest in hex.
    pub(super) digest: String,
    /// The row's two legacy digests. Each is `None` if it equals `digest`.
    pub(super) legacy_digests: [Option<String>; 2],
    /// The values as release 0.1.0 read them, or empty if they are the same as today's.
    pub(super) legacy_values: Vec<(String, String)>,
    pub(super) is_conditional: bool,
    pub(super) is_correction: bool,
    pub(super) is_signed: bool,
    /// Whether the digest leaves out some erasable values.
    pub(super) has_erasable: bool,
    /// Whether the chain already had the event when the import began.
    pub(super) is_known: bool,
    /// The number of consecutive rows, including this one, that must be sent as one atomic group.
    /// It is 1 for a row that is sent by itself.
    pub(super) group_size: usize,
    pub(super) request: String,
}

spooled!(StagedRow {
    line,
    id,
    has_own_id,
    digest,
    legacy_digests,
    legacy_values,
    is_conditional,
    is_correction,
    is_signed,
    has_erasable,
    is_known,
    group_size,
    request
});

/// The fields by which a user recognises an event.
#[derive(Default, Deserialize)]
pub(super) struct Names {
    pub(super) entity_id: String,
    pub(super) event_type: String,
}

impl StagedRow {
    pub(super) fn new(line: u64, row: Row) -> Self {
        Self {
            line,
            has_own_id: row.id.is_some(),
            id: row.id.unwrap_or_default(),
            digest: hex::encode(row.digest),
            legacy_digests: row
                .legacy_digests
                .map(|it| (it != row.digest).then(|| hex::encode(it))),
            legacy_values: row.legacy_values,
            is_conditional: row.is_conditional,
            is_correction: row.is_correction,
            is_signed: row.is_signed,
            has_erasable: !row.erasable.is_empty(),
            is_known: false,
            group_size: 1,
            request: row.request,
        }
    }

    pub(super) fn is_in_group(&self) -> bool {
        self.group_size > 1
    }

    /// Returns the row's digest, followed by its two legacy digests.
    pub(super) fn digests(&self) -> [&str; 3] {
        let [one, other] =
            self.legacy_digests.each_ref().map(|it| it.as_ref().unwrap_or(&self.digest));
        [&self.digest, one, other]
    }

    pub(super) fn has_legacy_digest(&self) -> bool {
        self.legacy_digests.iter().any(Option::is_some)
    }

    /// Returns the event's JSON. A request with a JWS holds it as a string in `signed_text`.
    pub(super) fn event(&self) -> Cow<'_, str> {
        #[derive(Deserialize)]
        struct Envelope {
            signed_text: String,
        }
        let envelope = self.is_signed.then(|| serde_json::from_str::<Envelope>(&self.request).ok());
        envelope.flatten().map_or(self.request.as_str().into(), |it| it.signed_text.into())
    }

    /// Returns the entity and type. A signed event is the user's own text, so they may be unreadable,
    /// and are then empty.
    pub(super) fn names(&self) -> Names {
        serde_json::from_str(&self.event()).unwrap_or_default()
    }

    /// Returns the entities that the row's entity was made from.
    pub(super) fn inputs(&self) -> Vec<String> {
        #[derive(Default, Deserialize)]
        struct Links {
            #[serde(default)]
            inputs: Vec<String>,
        }
        serde_json::from_str::<Links>(&self.event()).unwrap_or_default().inputs
    }

    /// Appends the row's event type and entity to the message `what`, so that the user can find the
    /// row.
    pub(super) fn describe(&self, what: &str) -> String {
        let Names { entity_id, event_type } = self.names();
        format!("{what} (the event {} of {})", quote(&event_type), quote(&entity_id))
    }
}

impl SpoolReader<StagedRow> {
    pub(super) fn progress(&self, stage: &'static str) -> Notice {
        Notice::Progress { stage, done: self.taken, total: Some(self.count) }
    }

    /// Reads the rows of one request, or returns `None` at the end. They are either one whole
    /// atomic group, or as many other rows as fit in a bulk request.
    pub(super) fn batch(&mut self) -> Result<Option<Vec<StagedRow>>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BULK_EVENTS_MAX
            && bytes < BATCH_BYTES
            && let Some(row) = self.next()?
        {
            if row.is_in_group() {
                if batch.is_empty() {
                    return self.rest_of_group(row).map(Some);
                }
                self.unread(row);
                break;
            }
            bytes += row.request.len();
            batch.push(row);
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    /// Returns `first` together with the other rows of its atomic group.
    fn rest_of_group(&mut self, first: StagedRow) -> Result<Vec<StagedRow>, Error> {
        let (size, mut rows) = (first.group_size, vec![first]);
        while rows.len() < size {
            rows.push(self.next()?.expect("a group is spooled whole"));
        }
        Ok(rows)
    }
}
