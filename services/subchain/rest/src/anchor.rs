//! Both ends of anchoring: sends a chain's head to its parent, and records the head of a child
//! chain.
//!
//! Anchoring is separate from the ordering of events, so a parent that is down or slow delays
//! nothing. It stores no state of its own either, because the parent recognises a head that it
//! already has.

use std::{
    collections::HashMap, convert::Infallible, future::pending, sync::LazyLock, time::Duration,
};

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use futures_util::future::join_all;
use selvage_api::Anchored;
use selvage_event::{Object, json, limits::BULK_BYTES_MAX};
use selvage_ledger::TxId;
use selvage_ordering::{Admission, Chain, Verdict};
use selvage_proof::{Anchor, Head};
use selvage_serve::api::{Error, Path, Violation};
use selvage_telemetry::{
    Causes,
    metrics::{self, Counter, Family},
};
use tokio::time::{sleep, timeout};

use crate::{
    Api, Parent, admission, body,
    error::{check_name, invalid, invalid_within, message, retry_later, unavailable},
    intake,
    offload::offload,
    parent::AnchorError,
};

/// How long a parent waits for an anchor to be put in a block.
const BLOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a child waits for its parent's response. HieraChain's SDK gives up after 30 s.
const PARENT_TIMEOUT: Duration = Duration::from_secs(25);

const HEAD_FIELDS: [&str; 4] = ["sub_chain_name", "genesis", "configs", "block"];
const BLOCK_FIELDS: [&str; 10] = [
    "number",
    "hash",
    "previous_hash",
    "data_hash",
    "time_micros",
    "entries",
    "merkle_root",
    "previous_stamp_hash",
    "signature_header",
    "signature",
];

static ATTEMPTS: LazyLock<Family<Counter>> = LazyLock::new(|| {
    let attempts: Family<Counter> = Family::new_with_constructor(Counter::default);
    metrics::register("ordering_anchors", "Heads sent to the parent chain", attempts)
});

impl Api {
    /// Anchors each chain that this replica leads, once per configured interval, if its head has
    /// changed. It never returns.
    pub async fn keep_anchored(&self) -> Infallible {
        let Some(parent) = self.0.parent.get() else { return pending().await };
        let mut anchored = HashMap::new();
        loop {
            sleep(parent.config.interval.0).await;
            let mut due = self.0.host.chains();
            due.retain(|chain| {
                let status = chain.status();
                (chain.is_ready() && status.leader_id == status.replica_id)
                    && self.parent_of(chain).is_some()
                    && anchored.get(chain.name()) != Some(&hex::encode(chain.stats().head_hash))
            });
            let outcomes = join_all(due.iter().map(|chain| self.anchor(parent, chain))).await;
            for (chain, outcome) in due.iter().map(Chain::name).zip(outcomes) {
                match outcome {
                    Ok(done) => drop(anchored.insert(chain.to_owned(), done.proof_hash)),
                    Err(error) => tracing::warn!(chain, "{}", message(&error)),
                }
            }
        }
    }

    /// Returns the parent of `chain`, if it has one. A parent in this process must exist, and is
    /// not its own parent.
    fn parent_of(&self, chain: &Chain) -> Option<&Parent> {
        self.0.parent.get().filter(|Parent { name, config }| {
            config.url.is_some() || (name != chain.name() && self.0.host.chain(name).is_some())
        })
    }

    /// Sends the head of `chain` to `parent`, and waits until the parent has it in a block.
    async fn anchor(&self, parent: &Parent, chain: &Chain) -> Result<Anchored, Error> {
        let newest = chain.head().await.map_err(unavailable)?;
        let head = newest.and_then(|it| Head::new(chain.name(), chain.identity().genesis(), &it));
        let head = head.ok_or_else(|| conflict("The chain has no signed block to anchor yet"))?;
        let head = head.with_configs(&chain.config_path().await.map_err(unavailable)?);
        let recorded = async {
            match &parent.config.url {
                Some(url) => parent.send(url, &head).await,
                None => {
                    let parent = self.chain(&parent.name).map_err(AnchorError::Local)?;
                    record(&parent, head).await.map_err(AnchorError::Local)
                }
            }
        };
        let outcome = timeout(PARENT_TIMEOUT, recorded).await.unwrap_or(Err(AnchorError::Timeout));
        let label = if outcome.is_ok() { "recorded" } else { "failed" };
        ATTEMPTS.get_or_create(&[("outcome", label)]).inc();
        outcome.map_err(|why| {
            retry_later(format!("Cannot anchor on '{}': {}", parent.name, Causes(&why)))
        })
    }
}

/// Handles `POST submit-proof`, which anchors a chain on its parent now.
pub(crate) async fn submit_proof(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Anchored>, Error> {
    let chain = api.chain(&name)?;
    let parent = api.parent_of(&chain).ok_or_else(|| {
        conflict(&format!("'{name}' has no parent: name one in spec.anchor, or in anchor.url"))
    })?;
    api.anchor(parent, &chain).await.map(Json)
}

/// Handles `POST anchors`, which records a child chain's head.
pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Anchored>, Error> {
    let (parts, body) = request.into_parts();
    let (body, _share) = body::read(body, &parts.headers, BULK_BYTES_MAX).await?;
    let text = json::decode(&body).map_err(invalid)?;
    // These checks name an unknown or repeated field in the same way as the other routes do.
    if let Some(block) = Object::parse(&text, &HEAD_FIELDS).map_err(invalid)?.get("block") {
        Object::parse(block, &BLOCK_FIELDS).map_err(|it| invalid_within("block", it))?;
    }
    let parent = api.chain(&name)?;
    let head = serde_json::from_str(&text).map_err(|error| invalid_head(&error))?;
    record(&parent, head).await.map(Json)
}

/// Verifies `head` and submits it to `parent`. Returns once the anchor has been found in one of the
/// parent's blocks.
async fn record(parent: &Chain, head: Head) -> Result<Anchored, Error> {
    /// Enough for a signature header, which is a certificate and a nonce, but too little to smuggle
    /// other data into the parent.
    const ANCHOR_BYTES_MAX: usize = 16 << 10;
    /// Enough for the largest config in base64.
    const CONFIG_BYTES_MAX: usize = 3 << 19;
    check_name(head.name())?;
    let (name, blocks, hash) =
        (head.name().to_owned(), head.number().blocks_through(), head.hash());
    let now = parent.now();
    let verify = move || head.verify().map(|anchor| (anchor.events(now), anchor));
    let (events, anchor) = offload(verify).await.map_err(|error| invalid_head(&error))?;
    let event = anchor.event(now);
    if event.json.len() > ANCHOR_BYTES_MAX
        || events.iter().any(|it| it.json.len() > CONFIG_BYTES_MAX)
    {
        let message = format!(
            "An anchor is limited to {ANCHOR_BYTES_MAX} bytes, and a config block to \
             {CONFIG_BYTES_MAX}"
        );
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    refuse_retired_key(parent, &anchor, &event.id).await?;
    let mut is_new = false;
    for next in &events {
        if next.id != event.id && has(parent, &next.id).await? {
            continue;
        }
        match parent.submit(intake::envelope(parent, next)?).await {
            Admission::Accepted => is_new = true,
            // The id is a hash of what the event proves, so an event with this id proves the same.
            // Its content may differ, for example if it gives the chain another name.
            Admission::Duplicate | Admission::IdConflict => {}
            other => _ = admission::is_duplicate(other, parent, &next.id)?,
        }
    }
    if is_new {
        drop(parent.flush().await);
    }
    // The retirements of keys follow the anchor, and may be in a later block.
    let [anchored, last] = [&event, events.last().unwrap_or(&event)]
        .map(|it| parent.wait(TxId(&it.id), BLOCK_TIMEOUT));
    let (found, _) = tokio::try_join!(anchored, last).map_err(unavailable)?;
    let Some(Verdict::Ordered(height)) = found.map(|found| found.verdict) else {
        return Err(retry_later("The anchor is accepted, but is not in a block yet"));
    };
    Ok(Anchored {
        success: true,
        message: format!("Proof submitted from '{name}' to '{}'", parent.name()),
        proof_id: format!("{name}_{blocks}"),
        proof_hash: hash.to_string(),
        parent: parent.name().into(),
        event_id: event.id,
        block: height.block.0,
    })
}

/// Refuses a new anchor, whose event would have the id `id`, if an earlier one has shown that its
/// key was replaced.
async fn refuse_retired_key(parent: &Chain, anchor: &Anchor, id: &str) -> Result<(), Error> {
    match anchor.retirement_id() {
        Some(retirement) if has(parent, &retirement).await? && !has(parent, id).await? => {
            Err(conflict(
                "The head is signed with a key that its chain has replaced. If the chain was \
                 restored to a point before that change, rotate its orderer key again",
            ))
        }
        _ => Ok(()),
    }
}

async fn has(parent: &Chain, id: &str) -> Result<bool, Error> {
    Ok(parent.find(TxId(id)).await.map_err(unavailable)?.is_some())
}

fn invalid_head(cause: &(dyn std::error::Error + 'static)) -> Error {
    Violation::new("value_error", ["body"], format!("{:.400}", Causes(cause).to_string())).into()
}

fn conflict(message: &str) -> Error {
    Error::new(StatusCode::CONFLICT, message)
}
