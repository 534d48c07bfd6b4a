//! Checks an issuer's settings, and maps a verified token's claims to its holder and their grants.
//! Nothing here performs I/O.

use std::{collections::BTreeMap, slice, sync::Arc};

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use selvage_config::{OpenidIssuer, TokenGrant};
use serde_json::Value;

use super::token::{Expected, TokenError, Verified};
use crate::api::{
    caller::{Caller, TOKEN_NAME_PREFIX, unless_blank},
    grants::{Grants, GrantsError, Limits, is_name},
};

/// OpenID Connect limits a subject to this length.
const SUBJECT_CHARS_MAX: usize = 255;

/// What one issuer's tokens must have, and what they are granted.
pub(super) struct Policy {
    pub expected: Expected,
    /// The start of the name of each holder. An issuer's name has no colon, so the holders of two
    /// issuers never share a name.
    name_prefix: String,
    name_claim: String,
    rules: Vec<(TokenGrant, Arc<Grants>)>,
}

/// What is wrong with an issuer's settings.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("name should have 1 to 64 letters, digits, _ and -")]
    Name,
    #[error("an earlier issuer has the same name or url")]
    Repeated,
    #[error("{0} is missing or empty")]
    Missing(&'static str),
    #[error("{0} should be an https URL without a password; http is allowed only for loopback")]
    Url(&'static str),
    #[error("console.redirect-url should be the console's address followed by /sign-in/callback")]
    RedirectUrl,
    #[error(
        "algorithms: {0:?} is not RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 or EdDSA"
    )]
    Algorithm(String),
    #[error("ca-cert-paths cannot be used")]
    Authorities(#[source] selvage_net::tls::Error),
    #[error("grants.{0}: {1}")]
    Grant(usize, GrantProblem),
}

/// What is wrong with one grant.
#[derive(Debug, thiserror::Error)]
pub(super) enum GrantProblem {
    #[error(
        "claims should name at least one claim, or anybody with an account would get the grant"
    )]
    NoClaims,
    #[error("claims.{0} should be text, a number, true or false, or a list of those")]
    Claim(String),
    #[error("permissions: {0}")]
    Scope(serde::de::value::Error),
    #[error(transparent)]
    Limits(GrantsError),
}

impl Policy {
    pub(super) fn new(settings: &OpenidIssuer) -> Result<Self, Problem> {
        if !is_name(&settings.name) {
            return Err(Problem::Name);
        }
        let mut audiences = settings.audiences.clone();
        audiences.extend(settings.console.iter().map(|client| client.client_id.clone()));
        let missing = [
            ("url", settings.url.is_empty()),
            ("console.client-id", settings.console.iter().any(|it| it.client_id.is_empty())),
            ("audiences", audiences.is_empty() || audiences.iter().any(String::is_empty)),
            ("name-claim", settings.name_claim.is_empty()),
        ];
        if let Some((setting, _)) = missing.into_iter().find(|it| it.1) {
            return Err(Problem::Missing(setting));
        }
        let rules = settings.grants.iter().enumerate().map(|(index, grant)| {
            let grants = grants(grant).map_err(|problem| Problem::Grant(index, problem))?;
            Ok((grant.clone(), Arc::new(grants)))
        });
        let algorithms = algorithms(&settings.algorithms)?;
        Ok(Self {
            expected: Expected { issuer: settings.url.clone(), audiences, algorithms },
            name_prefix: format!("{TOKEN_NAME_PREFIX}{}:", settings.name),
            name_claim: settings.name_claim.clone(),
            rules: rules.collect::<Result<_, Problem>>()?,
        })
    }

    /// Returns a token's holder, with the first grant that matches its claims. Grants are not
    /// combined, because the scopes of one would then apply within the limits of another.
    pub(super) fn holder(&self, token: &Verified) -> Result<Caller, TokenError> {
        let is_usable = |subject: &&str| {
            (1..=SUBJECT_CHARS_MAX).contains(&subject.chars().count())
                && !subject.contains(char::is_control)
        };
        let subject = claim(&token.claims, &self.name_claim).and_then(Value::as_str);
        let subject =
            subject.filter(is_usable).ok_or_else(|| TokenError::Claim(self.name_claim.clone()))?;
        let name = format!("{}{subject}", self.name_prefix);
        let rule = self.rules.iter().find(|rule| matches(&rule.0.claims, &token.claims));
        let Some((grant, grants)) = rule else { return Err(TokenError::NoGrant(name)) };
        Ok(Caller {
            name,
            organisation: unless_blank(grant.organisation.clone()),
            grants: Arc::clone(grants),
            expires_at: Some(token.expires_at),
            rate_limit: Some(grant.rate_limit.clone()).filter(|it| it.requests_per_second > 0),
        })
    }
}

/// Parses the accepted algorithms. Those with a shared secret are never accepted, or a public key
/// could be used as that secret.
fn algorithms(names: &[String]) -> Result<Vec<Algorithm>, Problem> {
    let families = [AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
    let all: Vec<Algorithm> = families.iter().flat_map(|it| it.algorithms()).copied().collect();
    let parse = |name: &String| {
        let known = name.parse::<Algorithm>().ok().filter(|it| all.contains(it));
        known.ok_or_else(|| Problem::Algorithm(name.clone()))
    };
    if names.is_empty() { Ok(all.clone()) } else { names.iter().map(parse).collect() }
}

fn grants(grant: &TokenGrant) -> Result<Grants, GrantProblem> {
    if grant.claims.is_empty() {
        return Err(GrantProblem::NoClaims);
    }
    let is_scalar = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
    if let Some((name, _)) = grant.claims.iter().find(|it| !values(it.1).iter().all(is_scalar)) {
        return Err(GrantProblem::Claim(name.clone()));
    }
    let scopes = grant.permissions.iter().map(|name| name.parse()).collect::<Result<_, _>>();
    let TokenGrant { chains, entity_prefixes, event_types, event_id_prefixes, peers, .. } =
        grant.clone();
    let limits = Limits { chains, entity_prefixes, event_types, event_id_prefixes, peers };
    Grants::new(scopes.map_err(GrantProblem::Scope)?, limits).map_err(GrantProblem::Limits)
}

/// Returns whether each wanted claim has one of its wanted values, or is a list that has one.
fn matches(wanted: &BTreeMap<String, Value>, claims: &Value) -> bool {
    wanted.iter().all(|(name, allowed)| {
        let is_allowed = |value: &Value| values(allowed).contains(value);
        match claim(claims, name) {
            // OAuth lists a token's scopes in one text, with spaces between them.
            Some(Value::String(list)) if matches!(name.as_str(), "scope" | "scp") => {
                list.split(' ').any(|scope| is_allowed(&scope.into()))
            }
            found => found.is_some_and(|found| values(found).iter().any(is_allowed)),
        }
    })
}

/// Returns a claim, by its name or by a JSON pointer. Many providers let people type in any email
/// address, so that claim counts only if the token says that it was verified.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    match name {
        "email" | "/email" if claims["email_verified"] != true => None,
        _ if name.starts_with('/') => claims.pointer(name),
        _ => claims.get(name),
    }
}

fn values(value: &Value) -> &[Value] {
    value.as_array().map_or(slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_grant_needs_each_of_its_claims_to_have_one_of_its_values() {
        let mut claims = json!({
            "sub": "ann lee", "groups": ["qa", "acme"], "realm": {"roles": ["auditor"]},
            "scope": "ledger:read profile", "email": "ann@example.com", "https://a/b": 7,
        });
        let fits =
            |wanted, claims: &Value| matches(&serde_json::from_value(wanted).unwrap(), claims);
        for (wanted, expected) in [
            (json!({"sub": "ann lee", "groups": "acme"}), true),
            (json!({"sub": "ann lee", "groups": "rival"}), false),
            (json!({"sub": "ann"}), false),
            (json!({"groups": ["rival", "qa"]}), true),
            (json!({"groups": []}), false),
            (json!({"/realm/roles": "auditor", "https://a/b": 7}), true),
            (json!({"scope": "ledger:read"}), true),
            (json!({"scope": "ledger"}), false),
            (json!({"absent": "x"}), false),
            (json!({"email": "ann@example.com"}), false),
        ] {
            assert_eq!(fits(wanted.clone(), &claims), expected, "{wanted}");
        }
        claims["email_verified"] = true.into();
        assert!(fits(json!({"email": "ann@example.com"}), &claims));
    }
}
