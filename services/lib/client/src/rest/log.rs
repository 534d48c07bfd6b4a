//! The routes of a chain's transparency log, which need no API key.

use reqwest::{Method, Response};

use super::{Chain, Error, client::send};
use crate::bounded::body;

impl Chain {
    /// Returns the chain's last witnessed checkpoint, or its newest if there is none, as a C2SP
    /// signed note.
    pub async fn checkpoint(&self) -> Result<String, Error> {
        text(send(self.request(Method::GET, &["log", "checkpoint"])).await?).await
    }

    /// Returns the chain's newest checkpoint, which no witness has cosigned. `after` is the SHA-256
    /// of an earlier checkpoint, in hex. The chain then also states that it has been shown that.
    pub async fn latest_checkpoint(&self, after: Option<&str>) -> Result<String, Error> {
        let request = self.request(Method::GET, &["log", "latest"]).query(&[("after", after)]);
        text(send(request).await?).await
    }

    /// Returns a tile or an entry bundle. `path` is what follows `tile/`, such as `0/000.p/17`.
    pub async fn tile(&self, path: &str) -> Result<Vec<u8>, Error> {
        let path = Vec::from_iter(["log", "tile"].into_iter().chain(path.split('/')));
        body(send(self.request(Method::GET, &path)).await?).await
    }
}

async fn text(response: Response) -> Result<String, Error> {
    String::from_utf8(body(response).await?).or(Err(Error::Garbled("a checkpoint in UTF-8")))
}
