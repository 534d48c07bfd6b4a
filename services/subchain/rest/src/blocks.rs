//! The routes that return blocks. They convert Fabric-X blocks to HieraChain's JSON format.

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use selvage_api::{BlockPage, RawJson};
use selvage_event::{Content, SYSTEM_ENTITY, erasable::has_digests};
use selvage_ledger::{BlockNumber, block, envelope, merkle};
use selvage_ordering::Chain;
use selvage_proto::{
    common::{Block, Metadata, SignatureHeader},
    decode, msppb,
};
use selvage_serve::api::{Error, Path, Query};
use serde_json::{json, value::to_raw_value};

use crate::{Api, error::unavailable, offload::offload};

/// A page of blocks or events ends with the item that takes it past this many stored bytes.
pub(crate) const PAGE_BYTES_MAX: usize = 16 << 20;
const LIMIT_DEFAULT: u64 = 10;
const LIMIT_MAX: u64 = 100;

/// Handles `GET genesis`, which returns block 0 as protobuf.
pub(crate) async fn genesis(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    let bytes = api.chain(&name)?.identity().genesis().encode_to_vec();
    Ok(([(CONTENT_TYPE, "application/octet-stream")], bytes).into_response())
}

/// Handles `GET blocks/{block}`, which finds a block by its hash or its number.
pub(crate) async fn one(
    State(api): State<Api>,
    Path((name, wanted)): Path<(String, String)>,
    query: Query,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    let mut hash = [0; 32];
    let found = match (hex::decode_to_slice(&wanted, &mut hash), wanted.parse()) {
        (Ok(()), _) => chain.block_by_hash(&hash).await,
        (_, Ok(number)) => chain.block(number).await,
        _ => Ok(None),
    };
    let block = found.map_err(unavailable)?.ok_or_else(|| {
        Error::new(
            StatusCode::NOT_FOUND,
            format!("Block '{wanted:.100}' not found in chain '{name}'"),
        )
    })?;
    let view = View::new(chain, &query, Some(&block)).await?;
    let mut shown = view.show_all(vec![block]).await?;
    Ok(offload(move || Json(shown.remove(0)).into_response()).await)
}

/// Handles `GET blocks`, which returns one page of blocks.
pub(crate) async fn page(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Error> {
    let chain = api.chain(&name)?;
    let limit = query.number("limit", 1..=LIMIT_MAX)?.unwrap_or(LIMIT_DEFAULT);
    let offset = query.number("offset", 0..=u64::MAX)?.unwrap_or(0);
    let (mut blocks, mut bytes) = (Vec::new(), 0);
    for number in (offset..offset.saturating_add(limit)).map(BlockNumber) {
        let Some(block) = chain.block(number).await.map_err(unavailable)? else { break };
        bytes += block.encoded_len();
        blocks.push(block);
        if bytes > PAGE_BYTES_MAX {
            break;
        }
    }
    let total_blocks = chain.stats().height;
    let view = View::new(chain, &query, blocks.first()).await?;
    let blocks = view.show_all(blocks).await?;
    let render = move || {
        Json(BlockPage { chain_name: name, blocks, total_blocks, offset, limit, resolved: false })
            .into_response()
    };
    Ok(offload(render).await)
}

/// Validates the parameter `resolve_cid`, which HieraChain's SDK always sends, and otherwise
/// ignores it. Like a HieraChain server without IPFS, this server always returns the references to
/// off-chain data.
pub(crate) fn check_resolve_cid(query: &Query) -> Result<(), Error> {
    query.flag("resolve_cid").map(drop)
}

/// Converts a chain's blocks to the JSON that one request asked for.
struct View {
    chain: Chain,
    with_raw: bool,
    /// The time of block 1, which is shown for block 0 because that block has no time of its own.
    genesis_micros: u64,
}

impl View {
    async fn new(chain: Chain, query: &Query, first: Option<&Block>) -> Result<Self, Error> {
        let with_raw = query.flag("raw")?;
        check_resolve_cid(query)?;
        let second = match first.and_then(|block| block.header.as_ref()) {
            Some(header) if header.number == 0 => {
                chain.block(BlockNumber(1)).await.map_err(unavailable)?
            }
            _ => None,
        };
        let stamp = second.as_ref().and_then(selvage_ordering::stamp);
        let genesis_micros = stamp.map_or(0, |stamp| stamp.time_micros);
        Ok(Self { chain, with_raw: with_raw.unwrap_or(false), genesis_micros })
    }

    /// Converts `blocks`, with their erasable values. It leaves out the blocks from where those have
    /// filled a page.
    async fn show_all(self, blocks: Vec<Block>) -> Result<Vec<selvage_api::Block>, Error> {
        let chain = self.chain.clone();
        let (mut shown, has_values) = offload(move || {
            let shown = Vec::from_iter(blocks.iter().map(|block| self.show(block)));
            let has_values =
                shown.iter().flat_map(|it| &it.events).any(|it| has_digests(it.get().as_bytes()));
            (shown, has_values)
        })
        .await;
        if !has_values {
            return Ok(shown);
        }
        let reveal = chain.reveal(move |values| {
            let mut count = 0;
            while count < shown.len() && values.bytes() <= PAGE_BYTES_MAX {
                for event in &mut shown[count].events {
                    let json = values.event(&Bytes::copy_from_slice(event.get().as_bytes()))?;
                    *event =
                        serde_json::from_slice(&json).expect("an event with its values is JSON");
                }
                count += 1;
            }
            shown.truncate(count);
            Ok(shown)
        });
        reveal.await.map_err(unavailable)
    }

    fn show(&self, block: &Block) -> selvage_api::Block {
        let header = block.header.as_ref().expect("a stored block has a header");
        let entries = block::entries(block);
        let (micros, merkle_root) = match selvage_ordering::stamp(block) {
            Some(stamp) => (stamp.time_micros, hex::encode(stamp.merkle_root)),
            None => (self.genesis_micros, hex::encode(merkle::root(entries))),
        };
        let timestamp = micros as f64 / 1e6;
        let (creator_id, signature) = signature(block).unzip();
        let is_genesis = header.number == 0;
        let events: Vec<_> =
            entries.iter().flat_map(|entry| self.events(entry, is_genesis, timestamp)).collect();
        selvage_api::Block {
            index: header.number,
            hash: hex::encode(block::hash(header)),
            previous_hash: if is_genesis { "0".into() } else { hex::encode(&header.previous_hash) },
            data_hash: hex::encode(&header.data_hash),
            timestamp,
            merkle_root,
            nonce: 0,
            creator_id,
            signature,
            events_count: events.len(),
            events,
            raw: self.with_raw.then(|| BASE64_STANDARD.encode(block.encode_to_vec())),
        }
    }

    /// Returns the stored JSON of each event in `entry`, or one placeholder event if it has none.
    fn events(&self, entry: &Bytes, is_genesis: bool, timestamp: f64) -> Vec<RawJson> {
        let events = Content::read(entry, self.chain.identity().namespace()).into_events();
        let events: Option<Vec<_>> =
            events.map(|it| serde_json::from_slice(&it.json).ok()).collect();
        events.filter(|events| !events.is_empty()).unwrap_or_else(|| {
            let (kind, details) = match is_genesis {
                true => {
                    ("genesis", json!({"chain_name": self.chain.name(), "created_at": timestamp}))
                }
                false if envelope::is_config(entry) => ("config", json!({})),
                false => ("transaction", json!({})),
            };
            let stand_in = json!({
                "event_id": envelope::scan(entry).map_or("", |scanned| scanned.tx_id.0),
                "entity_id": SYSTEM_ENTITY,
                "event": kind,
                "event_type": kind,
                "timestamp": timestamp,
                "details": details,
            });
            vec![to_raw_value(&stand_in).expect("a JSON value has a text")]
        })
    }
}

/// Returns the organisation of a block's first signer, and that signature in hex.
fn signature(block: &Block) -> Option<(String, String)> {
    let slot = block::slots(block).get(block::SIGNATURES_SLOT)?;
    let signed = decode::<Metadata>(slot.clone()).ok()?.signatures.into_iter().next()?;
    let creator = decode::<SignatureHeader>(signed.signature_header).ok()?.creator;
    Some((decode::<msppb::Identity>(creator).ok()?.msp_id, hex::encode(signed.signature)))
}
