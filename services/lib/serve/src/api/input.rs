//! Rejects query parameters and bodies that a route does not take. If they were ignored, the caller
//! would believe that they had an effect.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
    routing::{MethodRouter, Route},
};
use futures_util::{FutureExt, StreamExt};
use selvage_encoding::spelling::nearest_name;
use serde::de::IgnoredAny;
use tokio::time::timeout;
use tower::{Service, layer::layer_fn, service_fn};

use super::{Error, Query, Violation};

/// The most violations in one error. A request can contain any number, but the response must be
/// bounded.
const VIOLATIONS_MAX: usize = 20;
/// How much of a body is read on a route that takes none, so that the error can name its fields.
const UNWANTED_BYTES_MAX: usize = 8 << 10;
/// The body of a refused request is read and discarded, up to this size. Most clients read the
/// response only after sending everything, and would otherwise see a broken pipe instead of the
/// error.
pub const DISCARDED_BYTES_MAX: usize = 32 << 20;
/// How long a client may take to send a body.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Declares the query parameters that a route takes, and whether it takes a body.
#[derive(Clone, Copy, Debug)]
pub struct Input {
    /// The names of all accepted parameters.
    pub parameters: &'static [&'static str],
    /// The parameters that may be given several times.
    pub repeatable: &'static [&'static str],
    /// Whether the route takes a body. If so, its handler checks the body's fields.
    pub has_body: bool,
    /// Whether the parameters are left unchecked, because the service that answers the request
    /// checks them.
    pub is_relayed: bool,
}

impl Input {
    /// A route that takes no parameters and no body.
    pub const NONE: Self = Self::query(&[]);
    /// A route that takes no body, and passes its parameters on to another service.
    pub const RELAYED: Self = Self { is_relayed: true, ..Self::NONE };

    /// Declares a route that takes these parameters and no body.
    pub const fn query(parameters: &'static [&'static str]) -> Self {
        Self { parameters, repeatable: &[], has_body: false, is_relayed: false }
    }

    /// Declares a route that takes these parameters and a body.
    pub const fn body(parameters: &'static [&'static str]) -> Self {
        Self { has_body: true, ..Self::query(parameters) }
    }

    /// Wraps `handlers` so that any undeclared input gets a 422.
    pub fn guard<S: Clone + Send + Sync + 'static>(
        self,
        handlers: MethodRouter<S>,
    ) -> MethodRouter<S> {
        // Most submissions have nothing to check, and are spared the cost of a boxed future.
        handlers.route_layer(layer_fn(move |mut route: Route| {
            service_fn(move |request: Request| match request.uri().query() {
                None if self.has_body => route.call(request).left_future(),
                _ => guard(self, request, route.clone())
                    .map(|it| Ok(it.into_response()))
                    .boxed()
                    .right_future(),
            })
        }))
    }

    fn violations(&self, Query(pairs): &Query) -> Vec<Violation> {
        let violation = |(name, value): &(String, String)| {
            let is_at_odds = |(other, first): &(String, String)| other == name && first != value;
            let (kind, message) = match &**name {
                name if !self.parameters.contains(&name) => ("extra_forbidden", self.unknown(name)),
                name if self.repeatable.contains(&name) => return None,
                _ if pairs.iter().find(|pair| pair.0 == *name).is_some_and(is_at_odds) => {
                    ("duplicate_key", "This parameter appears twice, with different values".into())
                }
                _ => return None,
            };
            Some(Violation::new(kind, ["query".into(), format!("{name:.100}")], message))
        };
        pairs.iter().filter_map(violation).take(VIOLATIONS_MAX).collect()
    }

    fn unknown(&self, name: &str) -> String {
        match nearest_name(name, self.parameters) {
            Some(nearest) => format!("Unknown parameter; the nearest known one is '{nearest}'"),
            None => "Unknown parameter; this route takes none".into(),
        }
    }
}

async fn guard(input: Input, mut request: Request, mut route: Route) -> Result<Response, Error> {
    let mut violations = match request.uri().query() {
        Some(_) if !input.is_relayed => input.violations(&Query::of(request.uri())?),
        _ => Vec::new(),
    };
    if !input.has_body && !request.body().is_end_stream() {
        violations.extend(unwanted_fields(std::mem::take(request.body_mut())).await);
    }
    if violations.is_empty() {
        return Ok(route.call(request).await.into_response());
    }
    let _ = timeout(BODY_TIMEOUT, discard(request.into_body())).await;
    Err(Error::invalid(violations))
}

/// Returns the violations for a body on a route that takes none. `{}` and `null` are accepted,
/// because many clients send them in place of an empty body.
async fn unwanted_fields(body: Body) -> Vec<Violation> {
    let bytes = timeout(BODY_TIMEOUT, to_bytes(body, UNWANTED_BYTES_MAX)).await;
    let fields = bytes.ok().and_then(Result::ok).and_then(|bytes| match bytes.trim_ascii() {
        b"" | b"null" => Some(BTreeMap::<String, IgnoredAny>::new()),
        text => serde_json::from_slice(text).ok(),
    });
    let Some(fields) = fields else {
        return vec![Violation::new("extra_forbidden", ["body"], "This route takes no body")];
    };
    let violation = |name: String| {
        let place = ["body".into(), format!("{name:.100}")];
        Violation::new("extra_forbidden", place, "Unknown field; this route takes no body")
    };
    fields.into_keys().take(VIOLATIONS_MAX).map(violation).collect()
}

async fn discard(body: Body) {
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while size <= DISCARDED_BYTES_MAX
        && let Some(Ok(chunk)) = chunks.next().await
    {
        size += chunk.len();
    }
}
