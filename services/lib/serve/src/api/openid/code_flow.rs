//! Gets an ID token for a person at a browser, by the authorization code flow with PKCE (RFC 7636).

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, StatusCode, header::CONTENT_TYPE};
use reqwest::Url;
use selvage_config::OpenidClient;
use selvage_telemetry::Causes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    fetch::{self, FetchError},
    issuer::Issuer,
    token::{TokenError, Unverified},
};
use crate::api::{error::Error, extract::Query};

/// The random values of one attempt to sign in. The browser keeps them, encrypted, until it comes
/// back from the issuer.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// Ties the issuer's answer to this browser.
    state: String,
    /// Ties the token to this attempt.
    nonce: String,
    /// Proves to the issuer that the code is redeemed by whoever asked for it.
    verifier: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
}

impl Issuer {
    /// Begins an attempt, and returns it with the address to send the browser to.
    pub async fn begin_sign_in(&self) -> Result<(Attempt, String), Error> {
        let client = self.client()?;
        let endpoint = self.published(None).await?.authorization_endpoint.clone();
        let mut url = endpoint.ok_or_else(|| self.lacks("authorization_endpoint"))?;
        let random = || BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let attempt = Attempt { state: random(), nonce: random(), verifier: random() };
        let scopes = client.scopes.iter().map(String::as_str).filter(|it| *it != "openid");
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.client_id)
            .append_pair("redirect_uri", &client.redirect_url)
            .append_pair("scope", &Vec::from_iter(["openid"].into_iter().chain(scopes)).join(" "))
            .append_pair("state", &attempt.state)
            .append_pair("nonce", &attempt.nonce)
            .append_pair("code_challenge_method", "S256")
            .append_pair(
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&attempt.verifier)),
            );
        Ok((attempt, url.into()))
    }

    /// Finishes an attempt, given the parameters with which the browser came back. Returns the
    /// person's ID token, which has been verified.
    pub async fn finish_sign_in(&self, attempt: &Attempt, answer: &Query) -> Result<String, Error> {
        let refuse = |message: String| Error::new(StatusCode::UNAUTHORIZED, message);
        // An answer that names its issuer, as in RFC 9207, must name this one.
        if answer.text("state") != Some(attempt.state.as_str())
            || answer.text("iss").is_some_and(|issuer| issuer != self.settings.url)
        {
            return Err(refuse("This answer belongs to another attempt to sign in".into()));
        }
        let code = answer.text("code").ok_or_else(|| {
            let cause = answer.text("error").unwrap_or("no reason given");
            refuse(format!("The provider '{}' did not sign you in: {cause:.100}", self.name()))
        })?;
        let (client, _turn) =
            (self.client()?, self.sign_ins.try_acquire().map_err(|_| Error::busy())?);
        let endpoint = self.published(None).await?.token_endpoint.clone();
        let endpoint = endpoint.ok_or_else(|| self.lacks("token_endpoint"))?;
        let token =
            self.redeem(client, &endpoint, code, &attempt.verifier).await.map_err(|why| {
                refuse(format!("The provider '{}' gave no token: {}", self.name(), Causes(&why)))
            })?;
        let claims = self.verify(&Unverified::parse(&token)?).await?.claims;
        if claims["nonce"] != attempt.nonce {
            return Err(TokenError::Claim("nonce".into()).into());
        }
        Ok(token)
    }

    /// Returns whether browsers reach the console over HTTPS, as its registration says.
    pub fn redirects_to_https(&self) -> bool {
        self.settings.console.iter().any(|client| client.redirect_url.starts_with("https:"))
    }

    async fn redeem(
        &self,
        client: &OpenidClient,
        endpoint: &Url,
        code: &str,
        verifier: &str,
    ) -> Result<String, FetchError> {
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", client.redirect_url.as_str()),
            ("code_verifier", verifier),
        ];
        let mut request = fetch::request(&self.settings, Method::POST, endpoint).await?;
        match &client.client_secret_path {
            Some(path) => {
                // RFC 6749 has both parts form-encoded before they are joined.
                let escape = |text: &str| encode(&[("", text)]).split_off(1);
                let secret = fetch::read_secret(path).await?;
                request = request.basic_auth(escape(&client.client_id), Some(escape(&secret)));
            }
            None => form.push(("client_id", client.client_id.as_str())),
        }
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        Ok(fetch::json::<Tokens>(request.body(encode(&form))).await?.id_token)
    }

    fn client(&self) -> Result<&OpenidClient, Error> {
        let message = "The console does not sign in through this provider";
        self.settings.console.as_ref().ok_or_else(|| Error::new(StatusCode::NOT_FOUND, message))
    }

    fn lacks(&self, endpoint: &str) -> Error {
        let message = format!("The provider '{}' publishes no {endpoint} with https", self.name());
        Error::new(StatusCode::BAD_GATEWAY, message)
    }
}

fn encode(pairs: &[(&str, &str)]) -> String {
    serde_urlencoded::to_string(pairs).expect("pairs of text can be encoded")
}
