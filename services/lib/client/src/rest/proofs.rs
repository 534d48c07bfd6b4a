//! The routes that an auditor uses: receipts, and blocks as they are stored.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use reqwest::Method;
use serde::Deserialize;

use super::{
    Chain, Error, ORDERING_ONLY_HEADER, RawJson, Wait,
    client::{json, send},
};

/// What a receipt must prove. By default it proves the outcome, if the chain can prove outcomes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiptOptions {
    /// [`Wait::Ordered`] leaves out the outcome, and so needs no Committer. With
    /// [`Wait::Committed`], a chain that cannot prove outcomes answers 424.
    pub wait: Option<Wait>,
    /// Whether to wait until the chain's witnesses have seen the event's block.
    pub witnessed: bool,
}

/// A receipt as a server has issued it.
#[derive(Debug)]
pub struct IssuedReceipt {
    /// The receipt. Store this text as it is.
    pub json: RawJson,
    /// The reason why the receipt proves ordering only, if it does.
    pub ordering_only: Option<String>,
}

impl Chain {
    /// Returns an event's receipt, which `selvage proof verify` checks offline. The server
    /// waits a while for the event's block, and for the Committer.
    pub async fn receipt(&self, event_id: &str) -> Result<RawJson, Error> {
        Ok(self.receipt_with(event_id, ReceiptOptions::default()).await?.json)
    }

    /// Returns an event's receipt with the proofs that `options` ask for.
    pub async fn receipt_with(
        &self,
        event_id: &str,
        ReceiptOptions { wait, witnessed }: ReceiptOptions,
    ) -> Result<IssuedReceipt, Error> {
        let request = self.request(Method::GET, &["events", event_id, "receipt"]);
        let request = request.query(&[("wait", wait)]);
        let response = send(request.query(&[("witnessed", witnessed.then_some(true))])).await?;
        let why = response.headers().get(ORDERING_ONLY_HEADER).and_then(|why| why.to_str().ok());
        Ok(IssuedReceipt { ordering_only: why.map(Into::into), json: response.json().await? })
    }

    /// Returns the config blocks after block 0, as `selvage proof verify --configs` takes them.
    pub async fn config_blocks(&self) -> Result<RawJson, Error> {
        json(self.request(Method::GET, &["config", "blocks"])).await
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
