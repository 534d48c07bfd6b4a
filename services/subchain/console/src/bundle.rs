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
    bundle::{Found, Writer, by_entry, further_receipts},
};
use selvage_serve::api::Error;
use serde::Deserialize;

use crate::{
    download::{attachment, broken_off, part, with_retries},
    query::Search,
    visit::Visit,
};

const PAGE_EVENTS: usize = 1000;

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
        let source = with_retries(|| receipt(visit, &ids[0])).await?;
        let first = visit.parse(source.clone(), |receipt: Receipt, _: &_| receipt).await?;
        let namespace = first.namespace().unwrap_or_default();
        let mut disclosures = Vec::new();
        for id in further_receipts(&first, &namespace, &ids) {
            let own = with_retries(|| receipt(visit, &id)).await?;
            disclosures
                .extend(visit.parse(own, |it: Receipt, _: &_| it.disclosures().to_vec()).await?);
        }
        let mut writer = mem::take(&mut self.writer);
        let add =
            move || writer.add(first, &namespace, &ids, &disclosures).map(|lines| (writer, lines));
        let (writer, lines) = selvage_task::blocking(add).await.map_err(|error| {
            Error::new(StatusCode::CONFLICT, format!("The bundle cannot be written: {error}"))
        })?;
        self.writer = writer;
        Ok(Some(part(lines, source)))
    }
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
