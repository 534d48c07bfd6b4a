//! Builds the settings that all services have in common, such as listeners and TLS, and the mounts
//! with the files that those settings refer to.

use std::path::PathBuf;

use selvage_config::{self as config, Client, Clients, Endpoint, Server};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    builder::Builder,
    mount::{Mount, path},
};
use crate::{
    api::{LogFormat, TlsMode},
    names::{Port, REST_PORT},
    owner::Owner,
    secret_data::{API_KEYS, BUNDLE, CA, CERTIFICATE, PRIVATE_KEY, SecretKey},
};

const TLS: &str = "tls";
const REST: &str = "rest";

/// Serializes the settings that differ from their defaults. A setting that a release adds therefore
/// changes no file and restarts no pod, as long as it has its default value.
pub(crate) fn config_file<T: Serialize + Default>(settings: &T) -> String {
    let changes = difference(json!(settings), &json!(T::default()));
    serde_json::to_string_pretty(&changes).expect("a value is JSON")
}

fn difference(value: Value, default: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(key, field)| *field != default[key])
            .map(|(key, field)| {
                let field = difference(field, &default[&key]);
                (key, field)
            })
            .collect(),
        other => other,
    }
}

/// Returns the settings of a listener on every interface, without TLS.
pub(crate) fn plain_server(port: Port) -> Server {
    Server { endpoint: Endpoint::new("", port.number), ..Server::default() }
}

impl Builder<'_> {
    /// Returns the TLS settings for connections between pods, at both the client and the server.
    pub(crate) fn tls(self) -> config::Tls {
        if self.spec.tls.mode == TlsMode::Disabled {
            return config::Tls::default();
        }
        let more = self.additional_cas().into_iter().map(|(file, _)| file);
        config::Tls {
            mode: config::TlsMode::Mtls,
            cert_path: Some(path(TLS, CERTIFICATE)),
            key_path: Some(path(TLS, PRIVATE_KEY)),
            ca_cert_paths: [CA].into_iter().chain(more).map(|file| path(TLS, file)).collect(),
            ..config::Tls::default()
        }
    }

    /// Returns the path of the CA that issued the certificates of this resource's pods.
    pub(crate) fn own_ca(self) -> PathBuf {
        path(TLS, if self.spec.tls.secret_ref.is_some() { "issuer-ca.crt" } else { CA })
    }

    /// Returns the mount with the files that [`Self::tls`] refers to.
    pub(crate) fn tls_mount(self, component: &str) -> Option<Mount> {
        let own = self.spec.tls.secret_ref.as_ref().map(|own| own.name.clone());
        let certificate = own.unwrap_or_else(|| self.owner.certificate(component));
        let mount = Mount::new(TLS).key_pair(&certificate).config_map(BUNDLE);
        let more = self.additional_cas().into_iter();
        let mount = more.fold(mount, |mount, (file, entry)| mount.key(file, &entry));
        (self.spec.tls.mode == TlsMode::Mutual).then_some(mount)
    }

    /// Returns the file name and the source of each CA that the spec adds to the trust bundle.
    fn additional_cas(self) -> Vec<(&'static str, SecretKey)> {
        let tls = &self.spec.tls;
        let own = tls.secret_ref.iter().map(|own| ("issuer-ca.crt", SecretKey::new(&own.name, CA)));
        let more = tls.additional_ca_secret_ref.iter();
        own.chain(more.map(|more| ("additional-ca.crt", SecretKey::of(more, CA)))).collect()
    }

    /// Returns the settings of a listener that admits only the component `caller` of `owner`.
    pub(crate) fn internal_server(self, port: Port, owner: &Owner, caller: &str) -> Server {
        let clients = match self.spec.tls.mode {
            TlsMode::Mutual => Clients { names: vec![owner.host(caller)], ..Clients::default() },
            TlsMode::Disabled => Clients { unauthenticated: true, ..Clients::default() },
        };
        Server { tls: self.tls(), clients, ..plain_server(port) }
    }

    /// Returns the settings of a listener that admits the resource's applications and the
    /// certificates with one of `names`. It also admits every certificate from the CAs that the
    /// spec adds, because the user controls what those issue.
    pub(crate) fn public_server(self, port: Port, mut names: Vec<String>) -> Server {
        if self.spec.tls.mode == TlsMode::Disabled {
            return plain_server(port);
        }
        names.push(self.owner.client_certificate());
        let exempt_ca_cert_paths =
            self.additional_cas().into_iter().map(|(file, _)| path(TLS, file)).collect();
        let clients = Clients { names, exempt_ca_cert_paths, ..Clients::default() };
        Server { tls: self.tls(), clients, ..plain_server(port) }
    }

    /// Returns the settings of a client of one of the resource's Services.
    pub(crate) fn client(self, suffix: &str, port: Port) -> Client {
        Client { endpoint: Some(self.address(suffix, port)), tls: self.tls(), ..Client::default() }
    }

    pub(crate) fn address(self, suffix: &str, port: Port) -> Endpoint {
        Endpoint::new(self.owner.host(suffix), port.number)
    }

    /// Returns the settings of the REST listener.
    pub(crate) fn rest_server(self) -> Server {
        let mut server = plain_server(REST_PORT);
        if let Some(mount) = self.rest_certificate_mount() {
            server.tls.mode = config::TlsMode::Tls;
            server.tls.cert_path = Some(path(mount, CERTIFICATE));
            server.tls.key_path = Some(path(mount, PRIVATE_KEY));
            // `kubectl port-forward` connects on loopback, and the API server's TLS has protected
            // its traffic on the way.
            server.clients.plain_from_loopback = true;
        }
        server
    }

    /// Returns the name of the mount with the REST certificate, or `None` if REST uses plain HTTP.
    fn rest_certificate_mount(self) -> Option<&'static str> {
        let rest = &self.spec.rest;
        match rest.tls_secret_ref {
            Some(_) => Some(REST),
            None => (self.spec.tls.mode == TlsMode::Mutual && !rest.plain_http).then_some(TLS),
        }
    }

    /// Returns `mount` with the CA of the pods' certificate added as `ca.crt`, or `None` if REST is
    /// not served with that certificate.
    pub(super) fn with_rest_ca(self, mount: &Mount) -> Option<Mount> {
        (self.rest_certificate_mount() == Some(TLS)).then(|| match &self.spec.tls.secret_ref {
            Some(own) => mount.clone().key(CA, &SecretKey::new(&own.name, CA)),
            None => mount.clone().config_map(BUNDLE),
        })
    }

    pub(crate) fn rest_url(self, suffix: &str) -> String {
        format!("{}://{}", self.rest_scheme(), self.address(suffix, REST_PORT))
    }

    pub(super) fn rest_scheme(self) -> &'static str {
        if self.rest_certificate_mount().is_some() { "https" } else { "http" }
    }

    pub(crate) fn api_keys_path(self) -> Option<PathBuf> {
        Some(path(REST, API_KEYS))
    }

    /// Returns the mount with the files that [`Self::rest_server`] and [`Self::api_keys_path`]
    /// refer to.
    pub(crate) fn rest_mount(self, api_keys: &SecretKey) -> Mount {
        let https = self.spec.rest.tls_secret_ref.iter();
        https.fold(Mount::new(REST).key(API_KEYS, api_keys), |mount, https| {
            mount.key_pair(&https.name)
        })
    }

    pub(crate) fn logging(self) -> config::Logging {
        let format = if self.spec.logging.format == LogFormat::Json { "json" } else { "text" };
        let level = format!("{:?}", self.spec.logging.level).to_lowercase();
        config::Logging { log_spec: level, format: format.into() }
    }
}
