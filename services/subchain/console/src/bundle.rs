//! Streams all results of a search as a proof bundle, one receipt at a time.

use std::{collections::VecDeque, mem};

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, Uri},
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use selvage_proof::{
    Receipt,
    bundle::{BundleError, Found, Writer, by_entry, further_receipts},
};
use selvage_serve::api::Error;
use serde::Deserialize;

use crate::{
    download::{attachment, broken_off, part, with_retries},
    query::Search,
    visit::Visit,
};

const PAGE_EVENTS: usize = 1000;
/// How often a receipt is requested again, if it lacks a config block that an earlier one had.
const STALE_RETRIES_MAX: usize = 20;

/// A writer that has been given an entry, and the entry's lines.
type Added = (Writer, Result<Bytes, BundleError>);

/// A bundle that is being written.
struct Bundle {
    visit: Visit,
    search: Search,
    writer: Writer,
    /// The events that remain of the current page. One receipt serves all of an entry's ids.
    entries: VecDeque<Vec<String>>,
    next_cursor: Option<String>,
}

/// The fields of a page of results that locate its events.
#[derive(Deserialize)]
struct Page {
    events: Vec<Found>,
    next_cursor: Option<String>,
}

/// Returns the name under which a bundle of `chain` is saved.
pub(crate) fn file_name(chain: &str) -> String {
    format!("bundle-{chain}.jsonl")
}

/// Handles `GET search.bundle`.
pub(crate) async fn get(visit: Visit, uri: Uri) -> Result<Response, Error> {
    let mut search = Search::of(&uri);
    if !search.has_chain_order() {
        let message = "A bundle holds events in the order of the chain, and a search with \
                       'current' has another order";
        return Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    search.0.retain(|(name, _)| name != "order");
    search.0.push(("order".into(), "asc".into()));
    let name = file_name(&visit.chain);
    let (entries, next_cursor) = page(&visit, &search, None).await?;
    let mut bundle = Bundle { visit, search, writer: Writer::default(), entries, next_cursor };
    let first = bundle.next_entry().await?.ok_or_else(|| {
        Error::new(StatusCode::NOT_FOUND, "No event matches, so a bundle would prove nothing")
    })?;
    let rest = stream::try_unfold(Some(bundle), |bundle| async move {
        let Some(mut bundle) = bundle else { return Ok(None) };
        Ok(Some(match bundle.next_entry().await? {
            Some(lines) => (lines, Some(bundle)),
            None => (bundle.writer.finish().into(), None),
        }))
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest).map_err(broken_off));
    Ok(attachment(&name, "application/jsonl", body))
}

impl Bundle {
    /// Returns the lines for the next entry that has a matching event, or `None` after the last.
    async fn next_entry(&mut self) -> Result<Option<Bytes>, Error> {
        let (visit, search) = (&self.visit, &self.search);
        while self.entries.is_empty()
            && let Some(cursor) = self.next_cursor.take()
        {
            (self.entries, self.next_cursor) =
                with_retries(|| page(visit, search, Some(&cursor))).await?;
        }
        let Some(ids) = self.entries.pop_front() else { return Ok(None) };
        let add = |writer| add_entry(visit, &ids, writer);
        let (writer, lines) = until_fresh(mem::take(&mut self.writer), add).await?;
        self.writer = writer;
        lines.map(Some).map_err(|error| {
            Error::new(StatusCode::CONFLICT, format!("The bundle cannot be written: {error}"))
        })
    }
}

/// Calls `add`, and repeats it while the receipt that it gets is stale.
async fn until_fresh<F>(mut writer: Writer, add: impl Fn(Writer) -> F) -> Result<Added, Error>
where
    F: Future<Output = Result<Added, Error>>,
{
    for _ in 0..STALE_RETRIES_MAX {
        writer = match add(writer).await? {
            (unchanged, Err(BundleError::Stale)) => unchanged,
            added => return Ok(added),
        };
    }
    add(writer).await
}

/// Gets the receipts of the events `ids`, which are in one entry, and gives them to `writer`.
async fn add_entry(visit: &Visit, ids: &[String], mut writer: Writer) -> Result<Added, Error> {
    let source = with_retries(|| receipt(visit, &ids[0])).await?;
    let first = visit.parse(source.clone(), |receipt: Receipt, _: &_| receipt).await?;
    let namespace = first.namespace().unwrap_or_default();
    let mut disclosures = Vec::new();
    for id in further_receipts(&first, &namespace, ids) {
        let own = with_retries(|| receipt(visit, &id)).await?;
        disclosures.extend(visit.parse(own, |it: Receipt, _: &_| it.disclosures().to_vec()).await?);
    }
    let ids = ids.to_vec();
    let add = move || {
        let lines = writer.add(first, &namespace, &ids, &disclosures);
        (writer, lines.map(|lines| part(lines, source)))
    };
    Ok(selvage_task::blocking(add).await)
}

async fn receipt(visit: &Visit, id: &str) -> Result<Bytes, Error> {
    visit.get("events/-/receipt", &[("id", id.to_owned())]).await
}

/// Returns the ids of each entry on the page at `cursor`, and the cursor of the next page.
async fn page(
    visit: &Visit,
    search: &Search,
    cursor: Option<&str>,
) -> Result<(VecDeque<Vec<String>>, Option<String>), Error> {
    let group = |page: Page, _: &_| (VecDeque::from(by_entry(&page.events)), page.next_cursor);
    visit.parse(visit.get("events", &search.for_api(PAGE_EVENTS, cursor)).await?, group).await
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use super::*;

    /// Returns the lines, if there are any, and the number of attempts when the first few `fail`.
    async fn attempts(failures: usize, fail: fn() -> BundleError) -> (Option<Bytes>, usize) {
        let count = Cell::new(0);
        let add = |writer| {
            count.set(count.get() + 1);
            let lines = if count.get() > failures { Ok(Bytes::from("line")) } else { Err(fail()) };
            ready(Ok((writer, lines)))
        };
        let added = until_fresh(Writer::default(), add).await;
        (added.ok().and_then(|(_, lines)| lines.ok()), count.get())
    }

    #[tokio::test]
    async fn only_a_stale_receipt_is_requested_again() {
        let (line, most) = (Some(Bytes::from("line")), STALE_RETRIES_MAX + 1);
        assert_eq!(attempts(0, || BundleError::Stale).await, (line.clone(), 1));
        assert_eq!(attempts(most - 1, || BundleError::Stale).await, (line, most));
        assert_eq!(attempts(most, || BundleError::Stale).await, (None, most));
        assert_eq!(attempts(1, || BundleError::ConfigChanged).await, (None, 1));
    }
}
