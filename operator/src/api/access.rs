//! The `access` section of a SubChain's spec, which says whose tokens the REST API accepts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reference::KeyReference, section::section};

section! {
    /// Whose tokens the REST API accepts in Authorization: Bearer, beside its API keys.
    Access {
        /// The ServiceAccounts of this cluster that may call the chain. A pod presents a projected
        /// token for the audience in status.audience, and needs no shared secret.
        #[schemars(length(max = 256))]
        service_accounts: Vec<ServiceAccountGrant> = Vec::new(),
        /// OpenID providers outside the cluster.
        #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        issuers: Vec<Issuer> = Vec::new(),
    }
}

/// What one ServiceAccount may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceAccountGrant {
    /// The ServiceAccount's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its namespace, if that differs from the chain's. networkPolicy.allowFrom.clients must then
    /// admit its pods.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// Its scopes and limits.
    #[serde(flatten)]
    pub grant: Grant,
}

/// The scopes of a token, and the limits within which they apply. An empty list allows nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The scopes, which mean the same as for an API key.
    #[schemars(length(min = 1, max = 8))]
    pub permissions: Vec<Scope>,
    /// The party that the holder belongs to.
    #[schemars(length(min = 1, max = 256))]
    pub organisation: Option<String>,
    /// The prefixes of the entities that the holder may read and write. The default is all.
    #[schemars(length(max = 100), inner(length(min = 1, max = 512)))]
    pub entity_prefixes: Option<Vec<String>>,
    /// The types of event that the holder may write. The default is all.
    #[schemars(length(max = 100), inner(length(min = 1, max = 256)))]
    pub event_types: Option<Vec<String>>,
    /// The prefixes of the ids that the holder may give its events. The default is all.
    #[schemars(length(max = 100), inner(length(min = 1, max = 200)))]
    pub event_id_prefixes: Option<Vec<String>>,
    /// The chains that the holder may write to in a cross-chain transaction, or * for all of them.
    /// The default is none, unless it has the scope all.
    #[schemars(length(max = 32), inner(length(min = 1, max = 64)))]
    pub peers: Option<Vec<String>>,
    /// The holder's rate limit on each replica. The default is no limit.
    pub rate_limit: Option<RateLimit>,
}

/// A kind of request that a token may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Submits events, and reads those of its own party.
    Events,
    /// Reads everything, and changes nothing.
    Read,
    /// Reads everything, and submits signed events.
    Chains,
    /// Anchors another chain on this one.
    Proofs,
    /// Copies the chain.
    Backup,
    /// Erases the erasable values of any party's events.
    Erase,
    /// Controls the chain, and copies it.
    Admin,
    /// Does everything.
    All,
}

/// A limit on the rate of requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    /// The sustained rate.
    #[schemars(range(min = 1, max = 10_000_000))]
    pub requests_per_second: u32,
    /// How many requests may arrive at once. The default is one second's worth.
    #[schemars(range(min = 1, max = 10_000_000))]
    pub burst: Option<u32>,
}

/// An OpenID provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.console) || (has(self.audiences) && size(self.audiences) > 0)",
    "message": "set audiences to the value that the provider's tokens have in their claim aud",
}, {
    "rule": "self.name != 'kubernetes'",
    "message": "the name kubernetes stands for this cluster's serviceAccounts; choose another",
}]))]
pub struct Issuer {
    /// A short name. Events record a token's holder as oidc:NAME:SUBJECT, so do not change it.
    #[schemars(length(max = 64), pattern(r"^[-_a-zA-Z0-9]+$"))]
    pub name: String,
    /// The provider's identifier, exactly as in its tokens' claim iss.
    #[schemars(length(min = 1, max = 512))]
    pub url: String,
    /// A token's claim aud must have one of these.
    #[serde(default)]
    #[schemars(length(max = 16), inner(length(min = 1, max = 512)))]
    pub audiences: Vec<String>,
    /// The signature algorithms to accept, such as RS256. The default is every public-key one.
    #[serde(default)]
    #[schemars(length(max = 9), inner(length(max = 8)))]
    pub algorithms: Vec<String>,
    /// The address of the provider's public keys. By default it is found by discovery at url.
    #[serde(rename = "jwksURL")]
    #[schemars(length(min = 1, max = 512))]
    pub jwks_url: Option<String>,
    /// A Secret that holds the CA of the provider's certificate, in its entry `ca.crt`. The default
    /// is the CAs that the image trusts.
    pub ca_secret_ref: Option<KeyReference>,
    /// The claim that names a token's holder. The default is sub.
    #[schemars(length(min = 1, max = 256))]
    pub name_claim: Option<String>,
    /// What the tokens may do. A token gets the first grant whose claims it has.
    #[schemars(length(min = 1, max = 256))]
    pub grants: Vec<ClaimGrant>,
    /// The client with which the console signs people in through this provider.
    pub console: Option<ConsoleClient>,
}

/// What the tokens with certain claims may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimGrant {
    /// The claims that a token must have, each with a list of the allowed values. A name that
    /// starts with / is a JSON pointer to a nested claim.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 16))]
    pub claims: BTreeMap<String, Vec<String>>,
    /// The scopes and limits.
    #[serde(flatten)]
    pub grant: Grant,
}

/// The console's registration with an OpenID provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleClient {
    /// The client's id. It is accepted as an audience too.
    #[serde(rename = "clientID")]
    #[schemars(length(min = 1, max = 512))]
    pub client_id: String,
    /// A Secret that holds the client's secret, in its entry `secret`. A public client has none.
    pub client_secret_ref: Option<KeyReference>,
    /// The address at which browsers reach the console, followed by /sign-in/callback.
    #[serde(rename = "redirectURL")]
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^https?://[^@?#/ ]+/sign-in/callback$')",
        "message": "give the console's address followed by /sign-in/callback",
    }]))]
    pub redirect_url: String,
    /// The scopes to ask for besides openid, such as email or groups.
    #[serde(default)]
    #[schemars(length(max = 16), inner(length(min = 1, max = 256)))]
    pub scopes: Vec<String>,
}
