//! The client with which a chain asks a witness to cosign.

use selvage_config::Tls;

use crate::{
    bounded::body,
    rest::{Client, Error},
};

/// A client for a witness that speaks C2SP's `tlog-witness`.
#[derive(Clone, Debug)]
pub struct Witness(Client);

impl Witness {
    /// Creates a client for the witness whose submission prefix is `url`.
    pub fn new(url: &str, tls: &Tls) -> Result<Self, Error> {
        Client::with_tls(url, tls).map(Self)
    }

    /// Posts `request` to `add-checkpoint`, and returns the status and body of any response. An
    /// error does not name the URL, which may hold a secret.
    pub async fn add_checkpoint(&self, request: String) -> Result<(u16, Vec<u8>), Error> {
        let mut url = self.0.base.clone();
        let mut segments = url.path_segments_mut().expect("an HTTP URL has a path");
        segments.pop_if_empty().push("add-checkpoint");
        drop(segments);
        let response = self.0.http.post(url).body(request).send().await;
        let response = response.map_err(reqwest::Error::without_url)?;
        Ok((response.status().as_u16(), body(response).await?))
    }
}
