//! The error responses of the JSON APIs.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

/// An error response. Its JSON body has `error`, `message` and `status_code`, and may have
/// `detail`.
#[derive(Clone, Debug)]
pub struct Error {
    status: StatusCode,
    body: Value,
    headers: Vec<(&'static str, HeaderValue)>,
}

/// One validation failure in a request, in the format that Pydantic uses.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    /// The kind of failure, such as `missing`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// The location: `body`, `query`, `path` or `header`, followed by the field's path.
    pub loc: Vec<String>,
    /// What is wrong, including the limit if one was exceeded.
    pub msg: String,
    /// The value that was sent, or null if repeating it would not help.
    pub input: Value,
}

impl Violation {
    /// Returns a violation that does not repeat the input.
    pub fn new(
        kind: &'static str,
        loc: impl IntoIterator<Item = impl Into<String>>,
        msg: impl Into<String>,
    ) -> Self {
        let loc = loc.into_iter().map(Into::into).collect();
        Self { kind, loc, msg: msg.into(), input: Value::Null }
    }
}

impl Error {
    /// Returns an error whose `message` is a sentence or a JSON object.
    pub fn new(status: StatusCode, message: impl Into<Value>) -> Self {
        let message = message.into();
        let body =
            json!({"error": "HTTP error", "message": message, "status_code": status.as_u16()});
        Self { status, body, headers: Vec::new() }
    }

    /// Returns a 422 that lists `violations` in its `detail`, and summarises them in its `message`.
    pub fn invalid(violations: Vec<Violation>) -> Self {
        let sentence = |violation: &Violation| match violation.loc.as_slice() {
            [_, field @ ..] if !field.is_empty() => {
                format!("{}: {}", field.join("."), violation.msg)
            }
            _ => violation.msg.clone(),
        };
        let message = violations.iter().map(sentence).collect::<Vec<_>>().join("; ");
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message).with("detail", json!(violations))
    }

    /// Returns the 503 for a request that found no memory or turn free.
    pub fn busy() -> Self {
        let message =
            "The server has no room for the request now; nothing was done, so send it again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header("retry-after", 1.into())
    }

    /// Adds a field to the body.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }

    /// Adds a response header. `name` must be in lower case.
    pub fn with_header(mut self, name: &'static str, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Returns the HTTP status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Returns the body, which is a JSON object.
    pub fn body(&self) -> &Value {
        &self.body
    }
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        Self::invalid(vec![violation])
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        for (name, value) in self.headers {
            response.headers_mut().insert(HeaderName::from_static(name), value);
        }
        response
    }
}
