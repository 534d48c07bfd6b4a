//! The table of the pages that show a chain. On a server with API keys, each needs a sign-in.

mod block;
mod entity;
mod event;
mod overview;
mod reference;
mod search;

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use selvage_serve::api::{Error, Query};

use crate::{bundle, csv, visit::Shared};

pub(crate) fn router() -> Router<Arc<Shared>> {
    let unknown = async || Error::new(StatusCode::NOT_FOUND, "The console has no such page");
    Router::new()
        .route("/", get(overview::get))
        .route("/chains/{chain}", get(overview::get))
        .route("/chains/{chain}/", get(overview::get))
        .route("/chains/{chain}/search", get(search::get))
        .route("/chains/{chain}/search.csv", get(csv::get))
        .route("/chains/{chain}/search.bundle", get(bundle::get))
        .route("/chains/{chain}/entity", get(entity::get))
        .route("/chains/{chain}/event", get(event::get))
        .route("/chains/{chain}/receipt", get(event::receipt))
        .route("/chains/{chain}/genesis", get(event::genesis))
        .route("/chains/{chain}/block", get(block::get))
        .route("/chains/{chain}/api", get(reference::get))
        .route("/chains/{chain}/{*other}", get(unknown))
}

/// Returns the parameter `id`, which names what a page is about.
fn id(query: &Query) -> Result<&str, Error> {
    let missing = || Error::new(StatusCode::BAD_REQUEST, "The address lacks the parameter 'id'");
    query.text("id").ok_or_else(missing)
}
