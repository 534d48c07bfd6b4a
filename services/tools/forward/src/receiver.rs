//! Makes one attempt to deliver a message to the receiver.
//!
//! A URL may hold credentials in any part but its origin, and a response may hold anything. So
//! errors show only the origin and the status code.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use reqwest::{
    StatusCode, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{CONTENT_TYPE, RETRY_AFTER},
    redirect,
};
use selvage_config::{Tls, TlsMode};
use selvage_net::tls;

use crate::{message, message::Message, signature::Secrets};

/// The longest pause that `Retry-After` can ask for.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(24 * 3600);
/// How much of a response is read so that its connection can be used again.
const RESPONSE_BYTES_MAX: usize = 64 << 10;
/// The address of Amazon's metadata service over IPv6, which is not link-local.
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// The HTTP endpoint that takes the deliveries.
pub struct Receiver {
    http: reqwest::Client,
    url: Url,
    secrets: Secrets,
}

/// Why a receiver's URL cannot be used. The message never quotes the URL.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    /// The text is not an HTTP URL.
    #[error("the receiver's URL should be like https://erp.example.com/hooks/ledger")]
    Malformed,
    /// The URL has a user name or a password, and was given where others can see it.
    #[error("other users can see a password in --to; put the URL in a file, and use --to-file")]
    ExposedPassword,
    /// The address is one that no receiver has, and at which clouds give out credentials.
    #[error("the receiver's address is link-local, or is that of a cloud's metadata service")]
    Reserved,
    /// The file with the receiver's CA cannot be used.
    #[error("cannot use the receiver's CA")]
    Tls(#[from] tls::Error),
    /// The system's CAs cannot be loaded.
    #[error("cannot set up HTTPS")]
    Client(#[from] reqwest::Error),
}

/// Why an attempt failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the receiver gave no answer")]
    Unanswered(#[source] reqwest::Error),
    #[error("the receiver answered {0}; redirects are not followed, so correct the URL")]
    Redirected(StatusCode),
    #[error("the receiver answered {status}")]
    Refused { status: StatusCode, retry_after: Duration },
}

impl Receiver {
    /// Checks a URL that is given on the command line.
    pub fn check_public_url(url: &str) -> Result<(), UrlError> {
        let url = parse(url)?;
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        if has_credentials { Err(UrlError::ExposedPassword) } else { Ok(()) }
    }

    /// Prepares to call `url`. The CAs in the file `ca`, or else the system's, must vouch for it.
    pub fn new(
        url: &str,
        secrets: Secrets,
        ca: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self, UrlError> {
        let url = parse(url)?;
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("selvage/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .dns_resolver(Resolver)
            .timeout(timeout);
        let mode = if ca.is_some() { TlsMode::Tls } else { TlsMode::None };
        let ca_cert_paths = Vec::from_iter(ca.map(Path::to_owned));
        match tls::client(&Tls { mode, ca_cert_paths, ..Tls::default() }, &Default::default())? {
            Some(config) => http = http.tls_backend_preconfigured(config),
            // Loading the system's CAs fails in an image that has none.
            None if url.scheme() == "http" => http = http.tls_certs_only([]),
            None => {}
        }
        if url.host_str() == Some("localhost") || address(&url).is_some_and(|it| it.is_loopback()) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, url, secrets })
    }

    /// Returns the scheme, host and port of the URL, which are safe to show.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Signs `message` with the current time, and posts it.
    pub(crate) async fn post(&self, message: &Message) -> Result<(), Failure> {
        let timestamp = Timestamp::now().as_second();
        let request = (self.http.post(self.url.clone()))
            .header(CONTENT_TYPE, message::CONTENT_TYPE)
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", self.secrets.sign(&message.id, timestamp, &message.body))
            .body(message.body.clone());
        let mut response =
            request.send().await.map_err(|error| Failure::Unanswered(error.without_url()))?;
        let status = response.status();
        if status.is_redirection() {
            return Err(Failure::Redirected(status));
        }
        if !status.is_success() {
            let header = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
            let retry_after = header.and_then(|text| retry_after(text, Timestamp::now()));
            return Err(Failure::Refused { status, retry_after: retry_after.unwrap_or_default() });
        }
        let mut read = 0;
        while read < RESPONSE_BYTES_MAX
            && let Ok(Some(chunk)) = response.chunk().await
        {
            read += chunk.len();
        }
        Ok(())
    }
}

fn parse(text: &str) -> Result<Url, UrlError> {
    let url = Url::parse(text.trim_start_matches('\u{FEFF}').trim()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    match url.ok_or(UrlError::Malformed)? {
        url if address(&url).is_some_and(is_reserved) => Err(UrlError::Reserved),
        url => Ok(url),
    }
}

/// Returns the host of `url` if it is an IP address.
fn address(url: &Url) -> Option<IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

fn is_reserved(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == METADATA_V6,
    }
}

/// Resolves host names as the system does, but refuses one that leads to a reserved address.
struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if addresses.iter().any(|address| is_reserved(address.ip())) {
                return Err(io::Error::other(UrlError::Reserved).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Parses the header `Retry-After`, which holds a number of seconds or a date.
fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            time.duration_since(now).try_into().ok()?
        }
    };
    Some(pause.min(RETRY_AFTER_MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_day() {
        let now = "2026-03-01T08:00:00Z".parse().unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Sun, 01 Mar 2026 08:01:30 GMT", Some(90)),
            ("18446744073709551615", Some(86_400)),
            ("Sun, 01 Mar 2026 07:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(text, now).map(|pause| pause.as_secs()), seconds, "{text}");
        }
    }

    /// This only parses the URLs, and connects to none of them.
    #[test]
    fn a_link_local_address_is_refused_however_it_is_written() {
        for host in ["169.254.0.1", "0xa9fe0001", "[::ffff:169.254.0.1]", "[fe80::1]"] {
            assert!(matches!(parse(&format!("http://{host}/")), Err(UrlError::Reserved)), "{host}");
        }
        for host in ["127.0.0.1:8080", "192.0.2.1", "[fd00::1]", "erp.example.com"] {
            assert!(parse(&format!("https://{host}/")).is_ok(), "{host}");
        }
    }
}
