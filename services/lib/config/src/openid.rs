//! The settings of single sign-on: whose tokens are accepted, and what they grant.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::{RateLimit, section};

section! {
    /// The OpenID providers whose tokens a REST listener accepts in `Authorization: Bearer`.
    Openid {
        /// The providers. If there are none, no token is accepted.
        issuers: Vec<OpenidIssuer> = Vec::new(),
    }
}

section! {
    /// An OpenID provider, or a Kubernetes cluster that issues tokens to its service accounts.
    OpenidIssuer {
        /// A short name. A token's holder is recorded as `oidc:NAME:SUBJECT`.
        name: String = String::new(),
        /// The issuer's identifier, exactly as in its tokens' claim `iss`.
        url: String = String::new(),
        /// A token's claim `aud` must have one of these.
        audiences: Vec<String> = Vec::new(),
        /// The signature algorithms to accept. The default is every public-key algorithm.
        algorithms: Vec<String> = Vec::new(),
        /// The address of the issuer's public keys. By default it is found by discovery at `url`.
        jwks_url: Option<String> = None,
        /// The CAs to trust when connecting to the issuer. The default is the system's.
        ca_cert_paths: Vec<PathBuf> = Vec::new(),
        /// A file with a token to present when fetching the keys, as Kubernetes requires.
        token_path: Option<PathBuf> = None,
        /// The claim that names a token's holder.
        name_claim: String = "sub".into(),
        /// What the tokens may do. The first grant whose claims match a token applies to it.
        grants: Vec<TokenGrant> = Vec::new(),
        /// The client with which the console signs people in through this issuer, if it does.
        console: Option<OpenidClient> = None,
    }
}

section! {
    /// What the tokens with certain claims may do. The fields mean the same as for an API key.
    TokenGrant {
        /// The claims that a token must have, each with its value or a list of allowed values. A
        /// name that starts with `/` is a JSON pointer to a nested claim.
        claims: BTreeMap<String, Value> = BTreeMap::new(),
        /// The party that the token's holder belongs to.
        organisation: Option<String> = None,
        /// The scopes.
        permissions: Vec<String> = Vec::new(),
        /// The chains that the token may use. The default is all.
        #[serde(deserialize_with = "stated_limit", skip_serializing_if = "Option::is_none")]
        chains: Option<Vec<String>> = None,
        /// The prefixes of the entities that the token may read and write. The default is all.
        #[serde(deserialize_with = "stated_limit", skip_serializing_if = "Option::is_none")]
        entity_prefixes: Option<Vec<String>> = None,
        /// The types of event that the token may write. The default is all.
        #[serde(deserialize_with = "stated_limit", skip_serializing_if = "Option::is_none")]
        event_types: Option<Vec<String>> = None,
        /// The prefixes of the ids that the token may give its events. The default is all.
        #[serde(deserialize_with = "stated_limit", skip_serializing_if = "Option::is_none")]
        event_id_prefixes: Option<Vec<String>> = None,
        /// The chains that the token may write to in a cross-chain transaction. The default is
        /// none, unless it has the scope `all`.
        #[serde(deserialize_with = "stated_limit", skip_serializing_if = "Option::is_none")]
        peers: Option<Vec<String>> = None,
        /// The rate limit of each holder. The default is `api-key-rate-limit`.
        rate_limit: RateLimit = RateLimit::default(),
    }
}

section! {
    /// The console's registration with an OpenID provider.
    OpenidClient {
        /// The client's id. It is accepted as an audience too.
        client_id: String = String::new(),
        /// A file with the client's secret. A public client has none.
        client_secret_path: Option<PathBuf> = None,
        /// The address at which browsers reach the console, followed by `/sign-in/callback`.
        redirect_url: String = String::new(),
        /// The scopes to ask for besides `openid`, such as `email` or `groups`.
        scopes: Vec<String> = Vec::new(),
    }
}

/// Reads a limit of a key or a grant that is present. Null is refused, because it is what a template
/// or an emptied YAML list leaves behind, and it must not lift the limit.
pub fn stated_limit<'de, D: Deserializer<'de>>(limit: D) -> Result<Option<Vec<String>>, D::Error> {
    let message = "the limit has no value; give a list, or leave it out to set no limit";
    Option::deserialize(limit)?.map(Some).ok_or_else(|| de::Error::custom(message))
}
