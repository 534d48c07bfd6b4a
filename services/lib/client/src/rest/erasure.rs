//! The routes that erase values.

use std::time::Duration;

use reqwest::Method;

use super::{Chain, Erasure, ErasureRequest, Error, client::json};

impl Chain {
    /// Returns what [`Chain::erase`] would erase, and changes nothing.
    pub async fn plan_erasure(&self, request: &ErasureRequest) -> Result<Erasure, Error> {
        json(self.request(Method::POST, &["erasures"]).query(&[("dry_run", true)]).json(request))
            .await
    }

    /// Erases values for good. It waits up to `timeout`, which should be at most a minute, for every
    /// copy to confirm that, so check the result's `status` and `more`. Repeating the call is safe.
    pub async fn erase(
        &self,
        request: &ErasureRequest,
        timeout: Duration,
    ) -> Result<Erasure, Error> {
        let query = [("timeout", timeout.as_secs_f64())];
        json(self.request(Method::POST, &["erasures"]).query(&query).json(request)).await
    }

    /// Returns how far an erasure has got, after waiting up to `timeout` for it to finish.
    pub async fn erasure(&self, erasure_id: &str, timeout: Duration) -> Result<Erasure, Error> {
        let query = [("timeout", timeout.as_secs_f64())];
        json(self.request(Method::GET, &["erasures", erasure_id]).query(&query)).await
    }
}
