//! Makes the HTTP requests to an issuer, and downloads what it publishes.
//!
//! Every address comes from the settings or from the issuer's discovery document, and never from a
//! token. No redirect is followed.

use std::{io, net::IpAddr, path::Path, path::PathBuf, time::Duration};

use http::StatusCode;
use reqwest::{Method, RequestBuilder, Url, redirect};
use selvage_config::{OpenidIssuer, Tls, TlsMode};
use selvage_net::tls::{self, Roots};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::token::PublicKey;

const TIMEOUT: Duration = Duration::from_secs(4);
const BODY_BYTES_MAX: usize = 1 << 20;
/// The most keys of one issuer. A token that names no key is tried with each.
const KEYS_MAX: usize = 100;

/// What an issuer publishes.
#[derive(Default)]
pub(super) struct Published {
    pub keys: Vec<PublicKey>,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
}

#[derive(Default, Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
    authorization_endpoint: Option<String>,
    token_endpoint: Option<String>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// Why a request to an issuer failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    #[error("cannot read {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Tls(#[from] tls::Error),
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    /// The text is the OAuth error code, after a space, if the answer has one.
    #[error("{0} answered with {1}{2}")]
    Status(String, StatusCode, String),
    #[error("{0} answered with more than {BODY_BYTES_MAX} bytes")]
    TooLarge(String),
    /// The parser's message is left out, because it may quote a token.
    #[error("{0} did not answer with the expected JSON")]
    Json(String),
    #[error("its discovery document names the issuer {0:?}, and the setting url must equal that")]
    OtherIssuer(String),
    #[error("its keys are at {0:?}, which is not an https URL")]
    Insecure(String),
    #[error("it publishes more than {KEYS_MAX} keys")]
    TooManyKeys,
}

/// Downloads an issuer's keys, and its discovery document if that is needed.
pub(super) async fn published(settings: &OpenidIssuer) -> Result<Published, FetchError> {
    let mut discovery = Discovery::default();
    if needs_discovery(settings) {
        let base = settings.url.trim_end_matches('/');
        discovery = get(settings, &format!("{base}/.well-known/openid-configuration")).await?;
        if discovery.issuer != settings.url {
            return Err(FetchError::OtherIssuer(format!("{:.300}", discovery.issuer)));
        }
    }
    let KeySet { keys } =
        get(settings, settings.jwks_url.as_ref().unwrap_or(&discovery.jwks_uri)).await?;
    if keys.len() > KEYS_MAX {
        return Err(FetchError::TooManyKeys);
    }
    let endpoint = |text: Option<String>| usable_url(settings, &text?);
    Ok(Published {
        keys: keys.iter().filter_map(PublicKey::parse).collect(),
        authorization_endpoint: endpoint(discovery.authorization_endpoint),
        token_endpoint: endpoint(discovery.token_endpoint),
    })
}

pub(super) fn needs_discovery(settings: &OpenidIssuer) -> bool {
    settings.jwks_url.is_none() || settings.console.is_some()
}

async fn get<T: DeserializeOwned>(settings: &OpenidIssuer, text: &str) -> Result<T, FetchError> {
    let url = usable_url(settings, text);
    let url = url.ok_or_else(|| FetchError::Insecure(format!("{text:.300}")))?;
    let mut request = request(settings, Method::GET, &url).await?;
    // The token goes only to the server that the settings name for the keys.
    let named = Url::parse(settings.jwks_url.as_ref().unwrap_or(&settings.url));
    if let Some(path) = &settings.token_path
        && named.is_ok_and(|named| named.origin() == url.origin())
    {
        request = request.bearer_auth(read_secret(path).await?);
    }
    json(request).await
}

/// Starts a request to an issuer. The CAs are read each time, because they may be replaced.
pub(super) async fn request(
    settings: &OpenidIssuer,
    method: Method,
    url: &Url,
) -> Result<RequestBuilder, FetchError> {
    let (ca_cert_paths, target) = (settings.ca_cert_paths.clone(), url.clone());
    let client = selvage_task::blocking(move || {
        let mode = if target.scheme() == "https" { TlsMode::Tls } else { TlsMode::None };
        let uses_system = mode == TlsMode::Tls && ca_cert_paths.is_empty();
        let roots = if uses_system { Roots::system() } else { Roots::default() };
        let client = reqwest::Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        let client = match tls::client(&Tls { mode, ca_cert_paths, ..Tls::default() }, &roots)? {
            Some(config) => client.tls_backend_preconfigured(config),
            None => client.tls_certs_only([]),
        };
        let client = if is_loopback(&target) { client.no_proxy() } else { client };
        Ok::<_, FetchError>(client.build()?)
    });
    Ok(client.await?.request(method, url.clone()))
}

/// Sends `request`, and decodes the body of a successful response.
pub(super) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, FetchError> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    let url = response.url().to_string();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > BODY_BYTES_MAX {
            return Err(FetchError::TooLarge(url));
        }
        body.extend_from_slice(&chunk);
    }
    if !response.status().is_success() {
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = answer["error"].as_str().map(|it| format!(" {:?}", format!("{it:.50}")));
        return Err(FetchError::Status(url, response.status(), code.unwrap_or_default()));
    }
    serde_json::from_slice(&body).map_err(|_| FetchError::Json(url))
}

/// Reads a file that holds one secret, without the white space around it.
pub(super) async fn read_secret(path: &Path) -> Result<String, FetchError> {
    let bytes =
        tokio::fs::read(path).await.map_err(|error| FetchError::File(path.into(), error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().into())
}

/// Parses a URL that nobody on the network can answer for: one with https, or else on loopback.
pub(super) fn secure_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|url| url.password().is_none())?;
    (url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url))).then_some(url)
}

/// Like [`secure_url`], but an issuer with https cannot send this server to plain http.
fn usable_url(settings: &OpenidIssuer, text: &str) -> Option<Url> {
    let may_be_plain =
        settings.url.starts_with("http:") || settings.jwks_url.as_deref() == Some(text);
    secure_url(text).filter(|url| may_be_plain || url.scheme() == "https")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
