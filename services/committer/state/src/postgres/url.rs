//! Parses a database URL, with any of libpq's parameters.
//!
//! The driver knows only some of them. Each of the others is handled here, translated, or ignored.
//! A parameter is refused only if ignoring it would break a promise about security.

use std::{path::PathBuf, str::Utf8Error};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::trust::{Handshake, Identity, Trust};

/// The parameters that have no effect, separated by spaces. They concern credentials and methods of
/// authentication that are never used, or details of the protocol that the driver decides.
const IGNORED: &str = "client_encoding gssdelegation gsslib krbsrvname max_protocol_version \
    oauth_client_id oauth_client_secret oauth_issuer oauth_scope passfile replication \
    scram_client_key scram_server_key sslcompression sslkeylogfile sslpassword";

/// The reason why a URL cannot be used. No message contains any part of a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum UrlError {
    #[error("it must start with postgres://")]
    Scheme,
    #[error("it cannot be read; check its options, and percent-encode its password")]
    Unreadable,
    #[error("the value of a parameter is not UTF-8")]
    Encoding(#[from] Utf8Error),
    /// The fields are the parameter's name and the reason.
    #[error("{0} cannot be honoured, because {1}")]
    Unsupported(String, &'static str),
    #[error("sslcert and sslkey must be given together")]
    HalfIdentity,
    #[error(transparent)]
    Driver(tokio_postgres::Error),
}

/// Returns the driver's settings from `url`, and the TLS settings that the driver leaves to us.
pub(super) fn parse(url: &str) -> Result<(Config, Trust, Handshake), UrlError> {
    // A Kubernetes Secret that was created from a file ends with that file's line break.
    let url = url.trim();
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    let rest = rest.ok_or(UrlError::Scheme)?;
    // A password may hold a question mark.
    let (credentials, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    let (location, parameters) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = location.split_at(location.find('/').unwrap_or(location.len()));

    let (mut kept, mut handshake) = (Vec::new(), Handshake::default());
    let (mut hosts, mut ports, mut fallback_name) = (None, None, None);
    let (mut verify, mut roots, mut certificate, mut key) = (false, None, None, None);
    let mut sends_certificate = true;
    for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, encoded) = parameter.split_once('=').ok_or(UrlError::Unreadable)?;
        let value = percent_decode_str(encoded).decode_utf8()?;
        let file = || (!value.is_empty()).then(|| PathBuf::from(&*value));
        match (name, &*value) {
            ("host", _) => hosts = Some(encoded),
            ("port", _) => ports = Some(encoded),
            ("fallback_application_name", _) => fallback_name = Some(value.to_string()),
            ("sslmode", "verify-ca" | "verify-full") | ("sslrootcert", "system") => verify = true,
            ("sslrootcert", path) => roots = Some(path.into()),
            ("sslcert", _) => certificate = file(),
            ("sslkey", _) => key = file(),
            ("sslcertmode", "allow" | "disable") => sends_certificate = value == "allow",
            ("sslsni", _) => handshake.omits_server_name = !value.starts_with('1'),
            ("ssl_min_protocol_version", "TLSv1.3") => handshake.omits_tls12 = true,
            ("ssl_max_protocol_version", "TLSv1.2") => handshake.omits_tls13 = true,
            _ => kept.extend(for_driver(name, encoded)?),
        }
    }
    let servers = override_servers(servers, hosts, ports, &mut kept);
    if verify {
        kept.push("sslmode=require".into());
    }
    // The driver's error quotes an unknown option, which in such a URL could be the end of a
    // password.
    let may_quote =
        url.matches('@').count() > 1 || url.contains("password=") || url.contains("secret=");
    let mut config: Config =
        format!("postgres://{credentials}{servers}{database}?{}", kept.join("&")).parse().map_err(
            |error| if may_quote { UrlError::Unreadable } else { UrlError::Driver(error) },
        )?;
    if let (None, Some(name)) = (config.get_application_name(), fallback_name) {
        config.application_name(name);
    }
    handshake.identity = match (certificate, key) {
        _ if !sends_certificate => None,
        (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
        (None, None) => None,
        _ => return Err(UrlError::HalfIdentity),
    };
    let unnamed = if verify { Trust::System } else { Trust::Unverified };
    Ok((config, roots.map_or(unnamed, Trust::File), handshake))
}

/// Returns a parameter as the driver spells it, or `None` if the driver needs none for it.
fn for_driver(name: &str, value: &str) -> Result<Option<String>, UrlError> {
    let refuse = |reason| Err(UrlError::Unsupported(name.into(), reason));
    let (name, value) = match (name, value) {
        _ if IGNORED.split(' ').any(|ignored| ignored == name) => return Ok(None),
        ("gssencmode", "disable" | "prefer")
        | ("ssl_min_protocol_version", "" | "TLSv1" | "TLSv1.1" | "TLSv1.2")
        | ("ssl_max_protocol_version", "" | "TLSv1.3")
        | ("min_protocol_version", "3.0")
        | ("keepalives_count" | "requiressl", "0")
        | ("sslcrl" | "sslcrldir" | "requirepeer" | "require_auth" | "service", "") => {
            return Ok(None);
        }
        ("gssencmode", _) => return refuse("GSSAPI is not supported"),
        ("ssl_min_protocol_version" | "ssl_max_protocol_version", _) => {
            return refuse("only TLSv1.2 and TLSv1.3 are supported");
        }
        ("min_protocol_version", _) => return refuse("only protocol 3.0 is supported"),
        ("sslcrl" | "sslcrldir", _) => return refuse("revocation lists are not read"),
        ("sslcertmode", _) => return refuse("a server need not ask for the certificate"),
        ("requirepeer", _) => return refuse("the server's system user is not checked"),
        ("require_auth", _) => {
            return refuse("the server chooses the method; to demand SCRAM, use channel_binding");
        }
        ("service", _) => return refuse("service files, which may demand TLS, are not read"),
        ("sslmode", "allow") => (name, "prefer"),
        ("requiressl", "1") | ("ssl", "true") => ("sslmode", "require"),
        ("keepalives_count", _) => ("keepalives_retries", value),
        ("target_session_attrs", "primary") => (name, "read-write"),
        ("target_session_attrs", "standby") => (name, "read-only"),
        ("target_session_attrs", "prefer-standby") => (name, "any"),
        other => other,
    };
    Ok(Some(format!("{name}={value}")))
}

/// Applies the parameters `host` and `port`, which replace the URL's own `servers`. The driver would
/// add them to those instead. Returns what is left of `servers`, and adds the rest to `kept`.
fn override_servers<'a>(
    servers: &'a str,
    hosts: Option<&str>,
    ports: Option<&str>,
    kept: &mut Vec<String>,
) -> &'a str {
    if hosts.is_none() && ports.is_none() {
        return servers;
    }
    let split = |server: &'a str| {
        // The colons of an IPv6 address are inside brackets.
        let parts = server.rsplit_once(':').filter(|_| !server.ends_with(']'));
        let (host, port) = parts.unwrap_or((server, ""));
        (host.trim_matches(['[', ']']), port)
    };
    let (own_hosts, own_ports): (Vec<_>, Vec<_>) = servers.split(',').map(split).unzip();
    let hosts = hosts.map_or(own_hosts.join(","), Into::into);
    kept.extend(hosts.split(',').filter(|it| !it.is_empty()).map(|host| format!("host={host}")));
    kept.push(format!("port={}", ports.unwrap_or(&own_ports.join(","))));
    ""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_libpqs_forms_equals_the_drivers_own() {
        for (libpq, driver) in [
            ("a/d?sslmode=allow", "a/d?sslmode=prefer"),
            ("a/d?ssl=true", "a/d?sslmode=require"),
            ("a/d?requiressl=1", "a/d?sslmode=require"),
            ("a/d?keepalives_count=3", "a/d?keepalives_retries=3"),
            ("a/d?target_session_attrs=primary", "a/d?target_session_attrs=read-write"),
            ("a/d?target_session_attrs=standby", "a/d?target_session_attrs=read-only"),
            ("a/d?target_session_attrs=prefer-standby", "a/d"),
            ("a/d?fallback_application_name=x%20y", "a/d?application_name=x%20y"),
            ("a/d?application_name=x&fallback_application_name=y", "a/d?application_name=x"),
            ("a/d?client_encoding=LATIN1&sslcompression=0&passfile=/p&sslcrl=", "a/d"),
            ("u:p@[::1]/d?port=7", "u:p@[::1]:7/d"),
            ("a:7/d?host=b", "b:7/d"),
            ("/d?host=a,b&port=7,8", "a:7,b:8/d"),
        ] {
            let (config, ..) = parse(&format!("postgresql://{libpq}")).unwrap();
            assert_eq!(config, format!("postgres://{driver}").parse().unwrap(), "{libpq}");
        }
    }

    #[test]
    fn promises_that_cannot_be_kept_are_refused_by_name() {
        let refused = "gssencmode=require sslcrl=a sslcrldir=a sslcertmode=require requirepeer=a \
            require_auth=md5 service=a min_protocol_version=3.2 ssl_max_protocol_version=TLSv1";
        for parameter in refused.split(' ') {
            let url = format!("postgres://a/d?password=secret&{parameter}");
            let message = parse(&url).err().unwrap().to_string();
            let name = parameter.split_once('=').unwrap().0;
            assert!(message.starts_with(&format!("{name} cannot be honoured")), "{message}");
        }
    }
}
