//! Submits atomic groups, whose events commit together or not at all.

use std::sync::atomic::Ordering::Relaxed;

use reqwest::Method;
use serde::Serialize;

use super::{BulkOutcome, Chain, Error, Wait, client::json};

impl Chain {
    /// Submits up to 1,000 events as one atomic group, which must name each entity only once. All
    /// of the events get the same status. If any event is refused, the call fails and nothing is
    /// recorded.
    ///
    /// Release 0.1.0 would record the events one by one. The first call therefore checks the server
    /// as [`Chain::dry_run`] does, and fails in the same ways.
    pub async fn submit_atomic<E: Serialize>(
        &self,
        events: &[E],
        wait: Option<Wait>,
    ) -> Result<BulkOutcome, Error> {
        if !self.supports_groups.load(Relaxed) {
            self.dry_run().await?;
            self.supports_groups.store(true, Relaxed);
        }
        let request = self.request(Method::POST, &["events", "bulk"]).query(&[("atomic", true)]);
        json(request.query(&[("wait", wait)]).json(events)).await
    }
}
