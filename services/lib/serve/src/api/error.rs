use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

/// A refusal. Its body has `error`, `message` and `status_code`, and may have a `detail`.
#[derive(Clone, Debug)]
pub struct Error {
    status: StatusCode,
    body: Value,
    headers: Vec<(&'static str, HeaderValue)>,
}

/// One thing that is wrong with a request, in the shape that Pydantic gives it.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    /// Its kind, such as `missing`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// `body`, `query`, `path` or `header`, and then the field.
    pub loc: Vec<String>,
    /// What is wrong, with the limit if there is one.
    pub msg: String,
    /// What was sent, if it is worth repeating.
    pub input: Value,
}

impl Violation {
    /// A violation that does not repeat its input.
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
    /// A refusal with a sentence, or an object, as its message.
    pub fn new(status: StatusCode, message: impl Into<Value>) -> Self {
        let message = message.into();
        let body =
            json!({"error": "HTTP error", "message": message, "status_code": status.as_u16()});
        Self { status, body, headers: Vec::new() }
    }

    /// A 422 that lists `violations` in its `detail`, and sums them up in its `message`.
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

    /// Adds a field to the body.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }

    /// Adds a header, whose name is in lower case.
    pub fn with_header(mut self, name: &'static str, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Its body, a JSON object.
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
