//! The route that reports on all replicas of a chain.

use reqwest::Method;
use selvage_api::Replicas;

use super::{Chain, Error, client::json};

impl Chain {
    /// Returns the status of each of the chain's replicas, and the age of its last backup.
    pub async fn replicas(&self) -> Result<Replicas, Error> {
        json(self.request(Method::GET, &["replicas"])).await
    }
}
