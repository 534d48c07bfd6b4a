//! Decides how many blocks a sidecar keeps on its volume.

use selvage_config::{self as config, ByteSize};
use serde_json::json;

use crate::{
    api::Sidecar,
    error::Problem,
    manifest::{Builder, DATA},
    quantity::Size,
    subchain::archive::segment_bytes,
};

/// Returns the settings of the sidecar's ledger. `archived` is what the pods of its SubChain keep, if
/// that has an archive. Nothing else is known to keep old blocks safe, so only that gives a default.
pub(crate) fn settings(
    builder: Builder,
    sidecar: &Sidecar,
    archived: Option<ByteSize>,
) -> Result<config::Ledger, Problem> {
    let keep_bytes = match sidecar.keep_bytes.as_deref() {
        Some("All") => None,
        Some(size) => Some(
            size.parse()
                .map_err(|why| Problem::invalid_spec(format!("spec.sidecar.keepBytes: {why}")))?,
        ),
        None if !builder.operator.is_newer_than_first_release(builder.spec) => None,
        None => {
            let volume = Size::of(&json!(sidecar.storage.size));
            let half = volume.and_then(|size| (size.0 / 2).try_into().ok()).unwrap_or(u64::MAX);
            archived.map(|size| size.min(ByteSize(half)))
        }
    };
    Ok(config::Ledger {
        path: format!("{DATA}/ledger").into(),
        keep_bytes,
        segment_bytes: keep_bytes.map_or(config::Ledger::default().segment_bytes, segment_bytes),
    })
}
