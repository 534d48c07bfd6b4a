//! The `webhooks` sections of a SubChain's spec and status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reference::KeyReference, section::section, shared::Resources};

/// An HTTP endpoint to which the chain's events are delivered in order, as CloudEvents that are
/// signed by the Standard Webhooks scheme.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.url) != has(self.urlSecretRef)",
    "message": "set exactly one of url and urlSecretRef",
}]))]
pub struct Webhook {
    /// The webhook's name. Its stored cursor belongs to this name.
    #[schemars(length(max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,
    /// The receiver's URL. Use urlSecretRef instead if the URL contains a password or a token.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^https?://[^@?#/ ]+(/[^?# ]*)?$')",
        "message": "give an http or https URL; if it has a password or a query, put it in a \
                    Secret, and name that in urlSecretRef",
    }]))]
    pub url: Option<String>,
    /// A Secret that holds the receiver's URL, in its entry `url`.
    pub url_secret_ref: Option<KeyReference>,
    /// A Secret that holds the signing secret, in its entry `secret`. That is whsec_ followed by 24
    /// to 64 random bytes in base64. While one secret replaces another, put both there, each on its
    /// own line.
    pub secret_ref: KeyReference,
    /// A Secret that holds the CA of the receiver's certificate, in its entry `ca.crt`. The default
    /// is the CAs that the image trusts.
    pub ca_secret_ref: Option<KeyReference>,
    /// Delivers only the events of these entities.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub entity_ids: Vec<String>,
    /// Delivers only the events of entities whose ids have one of these prefixes.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub entity_prefixes: Vec<String>,
    /// Delivers only the events of these types.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(min = 1, max = 256)))]
    pub event_types: Vec<String>,
    /// Delivers only the events with this outcome: Committed, Conflict or Any. Ordered delivers
    /// every event without waiting for its outcome, and is for a chain without a Committer.
    #[serde(default)]
    pub status: WebhookOutcome,
    /// Moves the webhook to this cursor of the feed or, for `now`, to the next event. Each value
    /// takes effect only once. A new webhook without it starts with the chain's first event.
    #[schemars(length(max = 64), pattern(r"^(now|[0-9]+\.[0-9]+\.[0-9a-f]{8})$"))]
    pub cursor: Option<String>,
    /// How the webhook's pod reads this chain's feed.
    #[serde(default)]
    pub feed: WebhookFeed,
    /// The CPU and memory requests and limits of the webhook's pod.
    #[serde(default)]
    pub resources: Resources,
}

/// The outcome of the events that a webhook gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WebhookOutcome {
    /// The events that have changed their entity's state.
    #[default]
    Committed,
    /// The events that changed nothing, because their expected version was wrong.
    Conflict,
    /// Every event, once it has its final outcome.
    Any,
    /// Every event as soon as it is in a block.
    Ordered,
}

section! {
    /// How a webhook's pod reads the feed. The defaults work unless the chain has your own API keys
    /// or REST certificate.
    WebhookFeed {
        /// A Secret that holds an API key with the scope read, in its entry `key`. It is required
        /// if rest.apiKeysSecretRef is set.
        api_key_secret_ref: Option<KeyReference> = None,
        /// The URL of this chain's REST API. Set it if the REST certificate is not valid for the
        /// host in status.endpoint.
        #[schemars(length(max = 512), pattern(r"^https?://[^\s$]+$"))]
        url: Option<String> = None,
        /// A Secret that holds the CA of the REST certificate, in its entry `ca.crt`. The default
        /// is the CA of the pods' certificate or, if url or rest.tlsSecretRef is set, the CAs that
        /// the image trusts.
        ca_secret_ref: Option<KeyReference> = None,
    }
}

/// The observed state of a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebhookStatus {
    /// The webhook's name.
    pub name: String,
    /// The pod that delivers its events.
    pub pod: String,
    /// The number of blocks that may still have events to deliver. It is absent while the pod does
    /// not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_blocks: Option<u64>,
    /// How long ago the event that is being delivered was recorded, or 0 if none is waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_seconds: Option<u64>,
    /// Why events are not being delivered. It is removed when delivery resumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}
