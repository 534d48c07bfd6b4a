//! The routes that an auditor uses: receipts, and blocks as they are stored.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;

use super::{Chain, Error, RawJson, client::json};

impl Chain {
    /// Returns an event's receipt, which `selvage proof verify` checks offline. If the event is
    /// pending, the server waits a while for its block.
    pub async fn receipt(&self, event_id: &str) -> Result<RawJson, Error> {
        json(self.request(Method::GET, &["events", event_id, "receipt"])).await
    }

    /// Returns one page of blocks as stored protobuf, starting at the number `offset`, and the
    /// chain's height.
    pub async fn stored_blocks(&self, offset: u64) -> Result<(Vec<Bytes>, u64), Error> {
        #[derive(Deserialize)]
        struct Page {
            blocks: Vec<Block>,
            total_blocks: u64,
        }
        #[derive(Deserialize)]
        struct Block {
            #[serde(deserialize_with = "base64")]
            raw: Bytes,
        }
        let request = self.request(Method::GET, &["blocks"]).query(&[("raw", true)]);
        let page: Page = json(request.query(&[("offset", offset), ("limit", 100)])).await?;
        Ok((page.blocks.into_iter().map(|block| block.raw).collect(), page.total_blocks))
    }
}

fn base64<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let text = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(text).map(Bytes::from).map_err(serde::de::Error::custom)
}
