//! The JSON routes under `/api/state`.
//!
//! Keys and values are bytes. Each is shown in the most readable encoding that represents it
//! exactly, and the response names that encoding. With `encoding=hex`, the request gives keys in
//! hex, and the response shows all keys and values in hex.

use axum::{Extension, Json, Router, middleware::from_fn, routing::get};
use selvage_serve::api::{self, Denial, Input, Path, Query, Violation, budget};
use selvage_state::{Row, Store};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    groups::Groups,
    listing,
    source::{AsOf, Caller, RequestedState, Source, refusal},
};

const PAGE_ROWS: u64 = 100;
const PAGE_ROWS_MAX: u64 = 1000;

/// Each route's path and the parameters that it accepts, in the order of their handlers.
pub const ROUTES: [(&str, Input); 4] = [
    ("/api/state/namespaces", Input::query(&["chain_name"])),
    (
        "/api/state/namespaces/{namespace}/keys",
        Input::query(&["prefix", "limit", "cursor", "encoding", "chain_name"]),
    ),
    (
        "/api/state/namespaces/{namespace}/keys/{*key}",
        Input::query(&["id", "encoding", "chain_name"]),
    ),
    ("/api/state/transactions/{*tx_id}", Input::query(&["id", "chain_name"])),
];

/// A response body: the result, and the chain and height at which it was read.
#[derive(Serialize)]
struct Body<T> {
    #[serde(flatten)]
    it: T,
    #[serde(flatten)]
    as_of: AsOf,
}

type Answer<T> = Result<Json<Body<T>>, api::Error>;

/// Returns the routes under `/api/state`. They apply a key's limits, but the caller must check the
/// key itself. `events` is the namespace whose keys are entities.
///
/// `groups` resolves the ids of the events of atomic groups. A SubChain does that itself.
pub(crate) fn router(store: Store, events: &str, caller: Caller, groups: Option<Groups>) -> Router {
    let transaction = get(transaction).layer(Extension(groups));
    let handlers: [_; ROUTES.len()] =
        [get(namespaces), get(list).layer(from_fn(budget::page)), get(row), transaction];
    let add = |router: Router<_>, ((path, input), handlers): ((_, Input), _)| {
        router.route(path, input.guard(handlers))
    };
    ROUTES
        .into_iter()
        .zip(handlers)
        .fold(Router::new(), add)
        .with_state(Source::new(store, events, caller))
}

#[derive(Serialize)]
struct Namespaces {
    namespaces: Vec<String>,
}

async fn namespaces(
    RequestedState { reader, as_of, rights }: RequestedState,
) -> Answer<Namespaces> {
    let mut namespaces = reader.namespaces().await.map_err(refusal)?;
    namespaces.retain(|namespace| rights.check_namespace(namespace).is_ok());
    Ok(Json(Body { it: Namespaces { namespaces }, as_of }))
}

async fn row(
    RequestedState { reader, as_of, rights }: RequestedState,
    Path((namespace, key)): Path<(String, String)>,
    query: Query,
) -> Answer<EncodedRow> {
    let key = query.text("id").map_or(key, Into::into);
    let encoding = Encoding::from_query(&query)?;
    let Some(bytes) = encoding.key(&key) else {
        return Err(Violation::new("value_error", ["path", "key"], "Input should be hex").into());
    };
    rights.check_namespace(&namespace)?;
    rights.access.check_entity(&String::from_utf8_lossy(&bytes))?;
    let mut rows = reader.rows(&namespace, &[bytes]).await.map_err(|it| as_of.refusal(it))?;
    let missing = || as_of.not_found(&format!("namespace {namespace:?} has no key {key:?}"));
    Ok(Json(Body { it: encoding.row(&rows.pop().flatten().ok_or_else(missing)?), as_of }))
}

#[derive(Serialize)]
struct Listing {
    rows: Vec<EncodedRow>,
    /// The `cursor` that requests the next page. It is null on the last page.
    next_cursor: Option<String>,
}

async fn list(
    RequestedState { reader, as_of, rights }: RequestedState,
    Path(namespace): Path<String>,
    query: Query,
) -> Answer<Listing> {
    let encoding = Encoding::from_query(&query)?;
    let prefix =
        query.parse("prefix", || "hex".into(), |text| encoding.key(text))?.unwrap_or_default();
    let wanted = || "the next_cursor of an earlier page".into();
    let after = query.parse("cursor", wanted, |text| hex::decode(text).ok())?;
    let limit = query.number("limit", 1..=PAGE_ROWS_MAX)?.unwrap_or(PAGE_ROWS);

    rights.check_namespace(&namespace)?;
    let (after, limit) = (after.as_deref(), limit as usize);
    let page = match rights.access.grants().entity_prefixes() {
        Some(allowed) => {
            listing::within(&reader, &namespace, allowed, (&prefix, after), limit).await
        }
        None => reader.list(&namespace, &prefix, after, limit).await,
    };
    let page = page.map_err(|error| as_of.refusal(error))?;
    let it = Listing {
        rows: page.rows.iter().map(|row| encoding.row(row)).collect(),
        next_cursor: page.rows.last().filter(|_| page.more).map(|last| hex::encode(&last.key)),
    };
    Ok(Json(Body { it, as_of }))
}

#[derive(Serialize)]
struct Transaction {
    tx_id: String,
    /// The id of the transaction that holds the event `tx_id`, if that is an atomic group.
    #[serde(skip_serializing_if = "Option::is_none")]
    group_id: Option<String>,
    status: &'static str,
    status_code: i32,
    block: u64,
    index: u32,
}

async fn transaction(
    RequestedState { reader, as_of, rights }: RequestedState,
    Extension(groups): Extension<Option<Groups>>,
    Path(id): Path<String>,
    query: Query,
) -> Answer<Transaction> {
    let id = query.text("id").map_or(id, Into::into);
    // A status does not say which entities its transaction wrote. Only the SubChain knows that.
    rights.access.check(|it| {
        it.entity_prefixes().map_or(Ok(()), |_| Err(Denial::Route("entity_prefixes")))
    })?;
    let mut outcome = reader.statuses(&[&id]).await.map_err(refusal)?.pop().flatten();
    let mut group_id = None;
    if let Some(groups) = groups.filter(|_| outcome.is_none()) {
        group_id = groups.group_of(&id).await?;
    }
    if let Some(group_id) = &group_id {
        outcome = reader.statuses(&[group_id]).await.map_err(refusal)?.pop().flatten();
    }
    let outcome =
        outcome.ok_or_else(|| as_of.not_found(&format!("transaction {id:?} has no status")))?;
    let it = Transaction {
        tx_id: id,
        group_id,
        status: outcome.status.name(),
        status_code: outcome.status.0,
        block: outcome.height.block.0,
        index: outcome.height.index,
    };
    Ok(Json(Body { it, as_of }))
}

#[derive(Serialize)]
struct EncodedRow {
    key: Encoded,
    key_encoding: &'static str,
    version: u64,
    value: Encoded,
    value_encoding: &'static str,
}

/// A key or value in one of the response's encodings.
#[derive(Serialize)]
#[serde(untagged)]
enum Encoded {
    /// A JSON document, copied byte for byte so that its numbers stay exactly as they were sent.
    Json(Box<RawValue>),
    Text(String),
    Hex(String),
}

impl Encoded {
    fn encoding(&self) -> &'static str {
        match self {
            Self::Json(_) => "json",
            Self::Text(_) => "text",
            Self::Hex(_) => "hex",
        }
    }
}

/// The value of the `encoding` parameter.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Readable,
    Hex,
}

impl Encoding {
    fn from_query(query: &Query) -> Result<Self, api::Error> {
        Ok(query.choice("encoding", &[("hex", Self::Hex)])?.unwrap_or(Self::Readable))
    }

    fn key(self, given: &str) -> Option<Vec<u8>> {
        match self {
            Self::Readable => Some(given.into()),
            Self::Hex => hex::decode(given).ok(),
        }
    }

    fn row(self, row: &Row) -> EncodedRow {
        let key = self.text(&row.key);
        let value = self.json(&row.value).unwrap_or_else(|| self.text(&row.value));
        let (key_encoding, value_encoding) = (key.encoding(), value.encoding());
        EncodedRow { key, key_encoding, version: row.version, value, value_encoding }
    }

    /// Returns `bytes` as a JSON document, if they are one. A document with surrounding whitespace
    /// is not accepted, because the whitespace would be lost.
    fn json(self, bytes: &[u8]) -> Option<Encoded> {
        if self == Self::Hex {
            return None;
        }
        let document: &RawValue = serde_json::from_slice(bytes).ok()?;
        (document.get().len() == bytes.len()).then(|| Encoded::Json(document.to_owned()))
    }

    fn text(self, bytes: &[u8]) -> Encoded {
        match str::from_utf8(bytes) {
            Ok(text) if self == Self::Readable => Encoded::Text(text.into()),
            _ => Encoded::Hex(hex::encode(bytes)),
        }
    }
}
