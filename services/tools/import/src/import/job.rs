//! The settings and the result of an import, and the requests that all of its stages make.

use std::{path::Path, time::Duration};

use selvage_client::rest::{self, Chain, Conditions, Outcome, Paging, Wait};
use serde::Serialize;

use crate::{
    error::Error, key::SigningKey, notice::Notice, read::options::Options, retry::RetryPolicy,
};

/// The settings for importing one file.
pub struct Import<'a> {
    /// The chain to import into.
    pub chain: &'a Chain,
    /// How to read the file.
    pub options: &'a Options,
    /// A name that goes into the rows' ids, to distinguish them from identical rows that were
    /// imported under another name.
    pub batch: &'a str,
    /// Whether to send the whole file as one atomic group. It excludes `skip_bad_rows`.
    pub atomic: bool,
    /// Whether to import the good rows of a file that has bad ones.
    pub skip_bad_rows: bool,
    /// Whether to skip the rows that the chain already has, in a file that also has new rows.
    pub skip_known_rows: bool,
    /// Whether to import rows that resemble previously imported events as new events.
    pub add_similar_rows: bool,
    /// Whether to list every row that is not imported, instead of only the first few with each
    /// problem.
    pub list_rows: bool,
    /// The directory for markers of unfinished imports. An import with a marker resumes without
    /// needing `skip_known_rows`.
    pub markers: Option<&'a Path>,
    /// Whether to stop before the first row is sent.
    pub dry_run: bool,
    /// The key with which to sign each row, if any.
    pub key: Option<&'a SigningKey>,
    /// How long to retry a failing server, and where to report bad rows and progress.
    pub policy: RetryPolicy<'a>,
}

/// The number of rows with each result. Every row is counted in `rows` and in exactly one other
/// field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    /// All rows of the file.
    pub rows: u64,
    /// Rows that this run has put into blocks.
    pub imported: u64,
    /// Rows that the chain already had.
    pub known: u64,
    /// Rows that are not events to send, such as totals, or an export's conflicts.
    pub left_out: u64,
    /// Rows that cannot be read as events, or that the chain would refuse or reject.
    pub bad: u64,
    /// Rows that ended in a conflict (or would, in a dry run), or that the chain refused or
    /// rejected when they were sent.
    pub failed: u64,
    /// Good rows that were not sent, because of bad rows or a dry run, or because they follow a
    /// failed row of their entity.
    pub not_sent: u64,
}

/// How a search for the events of some entities ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Searched {
    Done,
    /// One of the entities is beyond the API key's limits.
    Forbidden,
    /// The chain has no Committer, or no history service.
    NoHistory,
}

impl Import<'_> {
    pub(super) fn notify(&self, notice: Notice) {
        (self.policy.notify)(notice);
    }

    /// Returns the current outcome of each id, or `None` for an id that the chain does not have.
    pub(super) async fn outcomes(
        &self,
        ids: impl IntoIterator<Item = &str>,
    ) -> Result<Vec<Option<Outcome>>, Error> {
        let (ids, mut outcomes) = (Vec::from_iter(ids), Vec::new());
        for ids in ids.chunks(selvage_event::limits::BULK_EVENTS_MAX) {
            let ask =
                async || self.chain.outcomes(ids, Some((Wait::Ordered, Duration::ZERO))).await;
            outcomes.extend(self.policy.retry(ask).await?);
        }
        match outcomes.len() == ids.len() {
            true => Ok(outcomes),
            false => Err(rest::Error::Garbled("an outcome for each id").into()),
        }
    }

    /// Calls `each` with every event of an entity, oldest first. Returns `false` if the API key may
    /// not read them. With `Wait::Ordered`, the events have no final statuses, and the Committer is
    /// not needed.
    pub(super) async fn trace(
        &self,
        entity: &str,
        stage: Wait,
        mut each: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let mut cursor = None;
        loop {
            let ask = async || match stage {
                Wait::Ordered => self.chain.trace_ordered(entity, cursor.as_deref()).await,
                Wait::Committed => self.chain.trace(entity, cursor.as_deref()).await,
            };
            let Some(page) = if_allowed(self.policy.retry(ask).await)? else { return Ok(false) };
            page.events.iter().try_for_each(|event| each(event.get()))?;
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(true);
            }
        }
    }

    /// Calls `each` with every event of `entities` that the API key may read, whatever its status.
    /// Unlike a trace, this works with only the scope `events`, for the key's own party's events.
    pub(super) async fn search(
        &self,
        entities: &[String],
        mut each: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<Searched, Error> {
        let conditions = Conditions {
            entity_ids: entities.to_vec(),
            statuses: vec!["any".into()],
            ..Conditions::default()
        };
        let mut paging = Paging { limit: Some(1000), ..Paging::default() };
        loop {
            let ask = async || self.chain.search(&conditions, &paging).await;
            let page = match self.policy.retry(ask).await {
                Err(error) if error.status() == Some(403) => return Ok(Searched::Forbidden),
                Err(error) if error.lacks_committer() || error.status() == Some(501) => {
                    return Ok(Searched::NoHistory);
                }
                page => page?,
            };
            page.events.iter().try_for_each(|event| each(event.get()))?;
            paging.cursor = page.next_cursor;
            if paging.cursor.is_none() {
                return Ok(Searched::Done);
            }
        }
    }
}

/// Turns a 403 error, which means that the API key lacks the scope for the request, into `None`.
pub(super) fn if_allowed<T>(answer: Result<T, rest::Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.status() == Some(403) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
