//! Builds the error responses that several routes share.

use axum::http::StatusCode;
use selvage_event::{Invalid, Problem};
use selvage_ordering::{Chain, Unavailable, is_chain_name};
use selvage_serve::api::{Error, Violation};
use serde_json::Value;

/// Returns a 503 that tells the client to try again in a second.
pub(crate) fn retry_later(message: impl Into<Value>) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header("retry-after", 1.into())
}

/// Returns the 503 for a chain that is out of service.
pub(crate) fn unavailable(cause: Unavailable) -> Error {
    retry_later(cause.to_string())
}

/// Returns the 424 for a request that needs a Committer, on a chain that has none.
pub(crate) fn no_committer(chain: &Chain, consequence: &str) -> Error {
    let message = format!("The chain '{}' has no Committer, so {consequence}", chain.name());
    Error::new(StatusCode::FAILED_DEPENDENCY, message)
}

/// Converts validation problems in a request's body to a 422.
pub(crate) fn invalid(invalid: impl Into<Invalid>) -> Error {
    let violation = |Problem { kind, path, message }| {
        Violation::new(kind, std::iter::once("body".to_owned()).chain(path), message)
    };
    Error::invalid(invalid.into().0.into_iter().map(violation).collect())
}

/// Converts validation problems inside the body's `field` to a 422.
pub(crate) fn invalid_within(field: &str, Invalid(mut problems): Invalid) -> Error {
    problems.iter_mut().for_each(|problem| problem.path.insert(0, field.into()));
    invalid(Invalid(problems))
}

/// Returns the 422 for an invalid header.
pub(crate) fn bad_header(name: &str, message: &str) -> Error {
    Violation::new("value_error", ["header", name], message).into()
}

/// Returns a 400 unless `name` is a valid name for a chain.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if is_chain_name(name) {
        return Ok(());
    }
    let message =
        format!("Invalid chain identifier '{name:.100}'. Use 1 to 64 letters, digits, '_' and '-'");
    Err(Error::new(StatusCode::BAD_REQUEST, message))
}

/// Returns an error's message as a sentence, also if it is nested in an object.
pub(crate) fn message(error: &Error) -> &str {
    let message = &error.body()["message"];
    message.get("message").unwrap_or(message).as_str().expect("every error has a sentence")
}
