//! Lists a chain's rejected events.

use reqwest::Method;

use super::{Chain, Error, RejectionPage, client::json};

impl Chain {
    /// Returns up to `limit` rejected events, newest first. `limit` may be from 1 to 1,000, and
    /// `cursor` is the previous page's `next_cursor`.
    pub async fn rejections(
        &self,
        limit: u64,
        cursor: Option<&str>,
    ) -> Result<RejectionPage, Error> {
        let request = self.request(Method::GET, &["rejections"]).query(&[("limit", limit)]);
        json(request.query(&[("cursor", cursor)])).await
    }
}
