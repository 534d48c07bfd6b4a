//! The ways in which an event can be signed.

use crate::json::Json;

/// How an event was signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A detached JWS over the exact text.
    Jws,
    /// HieraChain's signature over a canonical form of the request.
    HieraChain,
    /// HieraChain's older signature over `details.payload`. It can be copied onto any other event.
    Payload,
}

impl Scheme {
    /// The stored field that holds its [name](Self::name).
    pub const FIELD: &str = "signature_scheme";

    /// The scheme of a stored event, or `None` if it is unsigned. It also works for an event that
    /// was stored without [`Self::FIELD`].
    pub fn of(event: &Json) -> Option<Self> {
        event.get("signature")?.as_str()?;
        Some(match (event.get(crate::jws::SIGNED_TEXT), event.get("signature_content")) {
            (Some(_), _) => Self::Jws,
            (None, Some(_)) => Self::HieraChain,
            (None, None) => Self::Payload,
        })
    }

    /// Its name in stored events and in rules.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jws => "jws",
            Self::HieraChain => "hierachain",
            Self::Payload => "hierachain-payload",
        }
    }

    /// Whether such a signature vouches for the whole event.
    pub fn covers_event(self) -> bool {
        self != Self::Payload
    }
}
