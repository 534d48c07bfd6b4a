//! Whether the settings ask for a listener that trusts everybody.
//!
//! Fabric-X's files ask for one with `server.tls.mode: none`. That is also the default, so a given
//! `none` must be told from one that nobody chose.

use anyhow::anyhow;
use serde_json::Value;

use super::overlay;

const MODE: &str = "/server/tls/mode";
const UNAUTHENTICATED: &str = "/server/clients/unauthenticated";

/// Takes the defaults out, before the sources are read.
pub(super) fn clear(settings: &mut Value) {
    for path in [MODE, UNAUTHENTICATED] {
        settings.pointer_mut(path).map(Value::take);
    }
}

/// Gives a value to each key that no source has set.
pub(super) fn settle(settings: &mut Value) -> anyhow::Result<()> {
    let Some(mode) = settings.pointer_mut(MODE) else { return Ok(()) };
    let is_plain_by_choice = *mode == "none";
    if mode.is_null() {
        *mode = "none".into();
    }
    let consent = &mut settings["server"]["clients"]["unauthenticated"];
    match std::mem::replace(consent, is_plain_by_choice.into()) {
        Value::Null => {}
        Value::String(text) => overlay::text(consent, &text)
            .map_err(|error| anyhow!("server.clients.unauthenticated: {error}"))?,
        given => *consent = given,
    }
    Ok(())
}
