//! The signature schemes that an event can use.

use crate::json::Json;

/// The scheme with which an event was signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A detached JWS over the exact text of the request.
    Jws,
    /// HieraChain's signature over a canonical form of the request.
    HieraChain,
    /// HieraChain's older signature over `details.payload`. It can be copied onto any other event.
    Payload,
}

impl Scheme {
    /// The field of a stored event that holds the scheme's [name](Self::name).
    pub const FIELD: &str = "signature_scheme";

    /// Returns the scheme of a stored event, or `None` if it is unsigned. It also works for an
    /// event that was stored without [`Self::FIELD`].
    pub fn of(event: &Json) -> Option<Self> {
        event.get("signature")?.as_str()?;
        Some(match (event.get(crate::jws::SIGNED_TEXT), event.get("signature_content")) {
            (Some(_), _) => Self::Jws,
            (None, Some(_)) => Self::HieraChain,
            (None, None) => Self::Payload,
        })
    }

    /// Returns the name by which stored events and certification rules refer to the scheme.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jws => "jws",
            Self::HieraChain => "hierachain",
            Self::Payload => "hierachain-payload",
        }
    }

    /// Returns whether a signature of this scheme covers the whole event.
    pub fn covers_event(self) -> bool {
        self != Self::Payload
    }
}
