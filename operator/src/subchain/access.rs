//! Builds the settings and files with which a chain accepts the tokens of ServiceAccounts and of
//! OpenID providers.

use std::{collections::BTreeMap, error::Error as _};

use selvage_config::{self as config, Openid, OpenidClient, OpenidIssuer, TokenGrant};
use selvage_serve::api::openid::Issuers;
use selvage_telemetry::Causes;
use serde_json::{Value, json};

use crate::{
    api::{Access, ClaimGrant, Grant, Issuer},
    context::Context,
    error::{Problem, Result},
    manifest::{Mount, path},
    names::ORDERING,
    owner::Owner,
    secret_data::{CA, SecretKey},
};

const MOUNT: &str = "access";
/// The name under which events record the holders of the cluster's own tokens.
const KUBERNETES: &str = "kubernetes";
/// The API server serves the keys of its tokens here, whatever its issuer's name is.
const CLUSTER_KEYS_URL: &str = "https://kubernetes.default.svc/openid/v1/jwks";
/// The ConfigMap in which Kubernetes gives every namespace the API server's CA.
const CLUSTER_CA: &str = "kube-root-ca.crt";
const TOKEN: &str = "token";
const CLIENT_SECRET: &str = "secret";

/// Returns the audience of a chain's tokens. No two chains have the same, so a chain cannot present
/// a token that it was sent to another.
pub(super) fn audience(owner: &Owner) -> String {
    owner.host(ORDERING)
}

/// Checks the Secrets that the providers refer to. Returns the issuer of the cluster's own tokens,
/// or an empty text if the spec names no ServiceAccount.
pub(super) async fn resolve(ctx: &Context<'_>, access: &Access) -> Result<String> {
    for (index, issuer) in access.issuers.iter().enumerate() {
        let field = |name| format!("access.issuers[{index}].{name}");
        ctx.check_authorities(&field("caSecretRef"), &issuer.ca_secret_ref).await?;
        if let Some(client) = &issuer.console {
            let field = field("console.clientSecretRef");
            ctx.check_key(&field, &client.client_secret_ref, CLIENT_SECRET).await?;
        }
    }
    if access.service_accounts.is_empty() {
        return Ok(String::new());
    }
    Ok(ctx.objects.token_issuer().await.map_err(|error| {
        let message = format!(
            "cannot read the cluster's /.well-known/openid-configuration, which \
             spec.access.serviceAccounts needs: {}",
            Causes(&error)
        );
        Problem::new("RequestFailed", message)
    })?)
}

/// Returns the settings for `access`, after the checks that would otherwise stop a pod at its start.
pub(super) fn settings(
    owner: &Owner,
    access: &Access,
    cluster_issuer: &str,
) -> Result<Openid, Problem> {
    let mut issuers = Vec::new();
    for (index, issuer) in access.issuers.iter().enumerate() {
        issuers.push(provider(issuer));
        check(&issuers, &format!("issuers[{index}]"))?;
    }
    if !access.service_accounts.is_empty() {
        issuers.push(cluster(owner, access, cluster_issuer)?);
        check(&issuers, "serviceAccounts")?;
    }
    Ok(Openid { issuers })
}

/// Checks `issuers` as a pod would, and blames any fault on the last one, which is that `field`.
fn check(issuers: &[OpenidIssuer], field: &str) -> Result<(), Problem> {
    // The files exist only in the pods.
    let without_files =
        |it: &OpenidIssuer| OpenidIssuer { ca_cert_paths: Vec::new(), ..it.clone() };
    let settings = Openid { issuers: issuers.iter().map(without_files).collect() };
    Issuers::new(&settings).map(drop).map_err(|error| {
        let why = error.source().map_or(error.to_string(), ToString::to_string);
        Problem::invalid_spec(format!("spec.access.{field}: {why}"))
    })
}

fn cluster(owner: &Owner, access: &Access, url: &str) -> Result<OpenidIssuer, Problem> {
    let mut grants = Vec::<TokenGrant>::new();
    for account in &access.service_accounts {
        let (namespace, name) =
            (account.namespace.as_ref().unwrap_or(&owner.namespace), &account.name);
        let subject = format!("system:serviceaccount:{namespace}:{name}");
        let claims = BTreeMap::from([("sub".into(), subject.into())]);
        if grants.iter().any(|earlier| earlier.claims == claims) {
            return Err(Problem::invalid_spec(format!(
                "spec.access.serviceAccounts lists {namespace}/{name} twice, and grants are not \
                 combined; keep one entry"
            )));
        }
        grants.push(token_grant(claims, &account.grant));
    }
    Ok(OpenidIssuer {
        name: KUBERNETES.into(),
        url: url.into(),
        audiences: vec![audience(owner)],
        jwks_url: Some(CLUSTER_KEYS_URL.into()),
        ca_cert_paths: vec![path(MOUNT, CA)],
        token_path: Some(path(MOUNT, TOKEN)),
        grants,
        ..Default::default()
    })
}

fn provider(issuer: &Issuer) -> OpenidIssuer {
    let own_file = |name| path(MOUNT, &file(issuer, name));
    let grant = |it: &ClaimGrant| {
        let claims = it.claims.iter().map(|(name, values)| (name.clone(), json!(values)));
        token_grant(claims.collect(), &it.grant)
    };
    let console = issuer.console.as_ref().map(|client| OpenidClient {
        client_id: client.client_id.clone(),
        client_secret_path: client.client_secret_ref.as_ref().map(|_| own_file(CLIENT_SECRET)),
        redirect_url: client.redirect_url.clone(),
        scopes: client.scopes.clone(),
    });
    OpenidIssuer {
        name: issuer.name.clone(),
        url: issuer.url.clone(),
        audiences: issuer.audiences.clone(),
        algorithms: issuer.algorithms.clone(),
        jwks_url: issuer.jwks_url.clone(),
        ca_cert_paths: issuer.ca_secret_ref.iter().map(|_| own_file(CA)).collect(),
        token_path: None,
        name_claim: issuer.name_claim.clone().unwrap_or(OpenidIssuer::default().name_claim),
        grants: issuer.grants.iter().map(grant).collect(),
        console,
    }
}

fn token_grant(claims: BTreeMap<String, Value>, grant: &Grant) -> TokenGrant {
    let grant = grant.clone();
    let rate_limit = grant.rate_limit.map(|it| config::RateLimit {
        requests_per_second: it.requests_per_second,
        burst: it.burst.unwrap_or(0),
    });
    TokenGrant {
        claims,
        organisation: grant.organisation,
        permissions: grant.permissions.iter().map(|it| format!("{it:?}").to_lowercase()).collect(),
        // The pods serve only this chain.
        chains: None,
        entity_prefixes: grant.entity_prefixes,
        event_types: grant.event_types,
        event_id_prefixes: grant.event_id_prefixes,
        peers: grant.peers,
        rate_limit: rate_limit.unwrap_or_default(),
    }
}

/// Returns the mount with the files that [`settings`] refers to, if there are any.
pub(super) fn mount(access: &Access) -> Option<Mount> {
    let mut mount = Mount::new(MOUNT);
    for issuer in &access.issuers {
        let secret = issuer.console.as_ref().and_then(|client| client.client_secret_ref.as_ref());
        for (name, reference) in [(CA, issuer.ca_secret_ref.as_ref()), (CLIENT_SECRET, secret)] {
            if let Some(reference) = reference {
                mount = mount.key(&file(issuer, name), &SecretKey::of(reference, name));
            }
        }
    }
    if !access.service_accounts.is_empty() {
        mount = mount.config_map(CLUSTER_CA).service_account_token(TOKEN);
    }
    Some(mount).filter(Mount::has_files)
}

fn file(issuer: &Issuer, name: &str) -> String {
    format!("issuer-{}.{name}", issuer.name)
}
