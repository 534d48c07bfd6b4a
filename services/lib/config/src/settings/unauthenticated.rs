//! Works out whether the user has opted in to a listener that authenticates no client.
//!
//! Fabric-X's files opt in with `server.tls.mode: none`. That is also the default value, so an
//! explicit `none` must be distinguished from an unset mode.

use serde_json::Value;

use super::{error::Error, overlay};

const MODE: &str = "/server/tls/mode";
const UNAUTHENTICATED: &str = "/server/clients/unauthenticated";

/// Replaces the two defaults with null before the sources are read, so that it shows whether a
/// source sets them.
pub(super) fn clear(settings: &mut Value) {
    for path in [MODE, UNAUTHENTICATED] {
        settings.pointer_mut(path).map(Value::take);
    }
}

/// Fills in whichever of the two keys no source has set. An explicit mode of `none` makes
/// `unauthenticated` default to true.
pub(super) fn resolve(settings: &mut Value) -> Result<(), Error> {
    let Some(mode) = settings.pointer_mut(MODE) else { return Ok(()) };
    let is_plain_by_choice = *mode == "none";
    if mode.is_null() {
        *mode = "none".into();
    }
    let opt_in = &mut settings["server"]["clients"]["unauthenticated"];
    match std::mem::replace(opt_in, is_plain_by_choice.into()) {
        Value::Null => {}
        Value::String(text) => overlay::text(opt_in, &text)
            .map_err(|error| Error::Text("server.clients.unauthenticated".into(), error))?,
        given => *opt_in = given,
    }
    Ok(())
}
