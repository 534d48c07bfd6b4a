//! State and statuses as JSON over HTTP.
//!
//! Keys and values are bytes. Each is shown in the most readable encoding that loses nothing, and
//! the answer names that encoding. With `encoding=hex`, keys are given in hex, and all is shown so.

use axum::{Json, Router, http::StatusCode, middleware::from_fn, routing::get};
use selvage_serve::api::{self, Input, Path, Query, Violation, budget};
use selvage_state::{Error, Row, Store};
use selvage_telemetry::Causes;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::source::{AsOf, Asked, Source};

const PAGE_ROWS: u64 = 100;
const PAGE_ROWS_MAX: u64 = 1000;

/// Each path with what it takes, in the order of the handlers in [`router`].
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

/// What was found, and in which state.
#[derive(Serialize)]
struct Found<T> {
    #[serde(flatten)]
    it: T,
    #[serde(flatten)]
    as_of: AsOf,
}

type Answer<T> = Result<Json<Found<T>>, api::Error>;

/// The routes under `/api/state`. They check no API key: the caller adds that. Without the name of
/// the store's `chain`, they go by the channel id in its state.
pub fn router(store: Store, chain: Option<&str>) -> Router {
    let handlers: [_; ROUTES.len()] =
        [get(namespaces), get(list).layer(from_fn(budget::page)), get(row), get(transaction)];
    let add = |router: Router<_>, ((path, input), handlers): ((_, Input), _)| {
        router.route(path, input.guard(handlers))
    };
    ROUTES.into_iter().zip(handlers).fold(Router::new(), add).with_state(Source::new(store, chain))
}

#[derive(Serialize)]
struct Namespaces {
    namespaces: Vec<String>,
}

async fn namespaces(Asked { reader, as_of }: Asked) -> Answer<Namespaces> {
    let namespaces = reader.namespaces().await.map_err(refusal)?;
    Ok(Json(Found { it: Namespaces { namespaces }, as_of }))
}

async fn row(
    Asked { reader, as_of }: Asked,
    Path((namespace, key)): Path<(String, String)>,
    query: Query,
) -> Answer<ShownRow> {
    let key = query.text("id").map_or(key, Into::into);
    let style = Style::asked(&query)?;
    let Some(bytes) = style.key(&key) else {
        return Err(Violation::new("value_error", ["path", "key"], "Input should be hex").into());
    };
    let mut rows = reader.rows(&namespace, &[bytes]).await.map_err(|it| as_of.refusal(it))?;
    let missing = || as_of.lacks(&format!("namespace {namespace:?} has no key {key:?}"));
    Ok(Json(Found { it: style.row(&rows.pop().flatten().ok_or_else(missing)?), as_of }))
}

#[derive(Serialize)]
struct Listing {
    rows: Vec<ShownRow>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

async fn list(
    Asked { reader, as_of }: Asked,
    Path(namespace): Path<String>,
    query: Query,
) -> Answer<Listing> {
    let style = Style::asked(&query)?;
    let prefix =
        query.parse("prefix", || "hex".into(), |text| style.key(text))?.unwrap_or_default();
    let wanted = || "the next_cursor of an earlier page".into();
    let after = query.parse("cursor", wanted, |text| hex::decode(text).ok())?;
    let limit = query.number("limit", 1..=PAGE_ROWS_MAX)?.unwrap_or(PAGE_ROWS);

    let page = reader.list(&namespace, &prefix, after.as_deref(), limit as usize).await;
    let page = page.map_err(|error| as_of.refusal(error))?;
    let it = Listing {
        rows: page.rows.iter().map(|row| style.row(row)).collect(),
        next_cursor: page.rows.last().filter(|_| page.more).map(|last| hex::encode(&last.key)),
    };
    Ok(Json(Found { it, as_of }))
}

#[derive(Serialize)]
struct Transaction {
    tx_id: String,
    status: &'static str,
    status_code: i32,
    block: u64,
    index: u32,
}

async fn transaction(
    Asked { reader, as_of }: Asked,
    Path(id): Path<String>,
    query: Query,
) -> Answer<Transaction> {
    let id = query.text("id").map_or(id, Into::into);
    let outcome = reader.statuses(&[&id]).await.map_err(refusal)?.pop().flatten();
    let outcome =
        outcome.ok_or_else(|| as_of.lacks(&format!("transaction {id:?} has no status")))?;
    let it = Transaction {
        tx_id: id,
        status: outcome.status.name(),
        status_code: outcome.status.0,
        block: outcome.height.block.0,
        index: outcome.height.index,
    };
    Ok(Json(Found { it, as_of }))
}

/// The causes can name hosts and roles, so they go to the log alone.
pub(crate) fn refusal(error: Error) -> api::Error {
    let status = match error {
        _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => {
            tracing::error!("cannot read state: {}", Causes(&error));
            StatusCode::INTERNAL_SERVER_ERROR
        }
    };
    api::Error::new(status, error.to_string())
}

#[derive(Serialize)]
struct ShownRow {
    key: Shown,
    key_encoding: &'static str,
    version: u64,
    value: Shown,
    value_encoding: &'static str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown {
    /// Byte for byte, so that numbers stay as they were sent.
    Json(Box<RawValue>),
    Text(String),
    Hex(String),
}

impl Shown {
    fn encoding(&self) -> &'static str {
        match self {
            Self::Json(_) => "json",
            Self::Text(_) => "text",
            Self::Hex(_) => "hex",
        }
    }
}

/// The `encoding` parameter.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Readable,
    Hex,
}

impl Style {
    fn asked(query: &Query) -> Result<Self, api::Error> {
        Ok(query.choice("encoding", &[("hex", Self::Hex)])?.unwrap_or(Self::Readable))
    }

    fn key(self, given: &str) -> Option<Vec<u8>> {
        match self {
            Self::Readable => Some(given.into()),
            Self::Hex => hex::decode(given).ok(),
        }
    }

    fn row(self, row: &Row) -> ShownRow {
        let key = self.text(&row.key);
        let value = self.json(&row.value).unwrap_or_else(|| self.text(&row.value));
        let (key_encoding, value_encoding) = (key.encoding(), value.encoding());
        ShownRow { key, key_encoding, version: row.version, value, value_encoding }
    }

    /// Space around a document would be lost, so such a value stays text.
    fn json(self, bytes: &[u8]) -> Option<Shown> {
        if self == Self::Hex {
            return None;
        }
        let document: &RawValue = serde_json::from_slice(bytes).ok()?;
        (document.get().len() == bytes.len()).then(|| Shown::Json(document.to_owned()))
    }

    fn text(self, bytes: &[u8]) -> Shown {
        match str::from_utf8(bytes) {
            Ok(text) if self == Self::Readable => Shown::Text(text.into()),
            _ => Shown::Hex(hex::encode(bytes)),
        }
    }
}
