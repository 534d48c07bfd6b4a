//! The parts of services' settings that all have in common, and the files that they name.

use std::path::PathBuf;

use selvage_config::{self as config, Client, Clients, Endpoint, Server};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Builder, Port, pod::Mount};
use crate::{
    api::{LogFormat, TlsMode},
    certificates::BUNDLE,
    secrets::{API_KEYS, AUTHORITIES, CERTIFICATE, Item, PRIVATE_KEY},
};

const TLS: &str = "tls";
const REST: &str = "rest";

/// Where a file of the mount `name` is.
pub(crate) fn path(name: &str, file: &str) -> PathBuf {
    Mount::directory(name).join(file)
}

/// The file of `settings`: only what differs from the defaults. So a new setting changes no file,
/// restarts no pod, and is never shown to a pinned image that does not know it.
pub(crate) fn file<T: Serialize + Default>(settings: &T) -> String {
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

/// A listener on every interface.
pub(crate) fn plain_server(port: Port) -> Server {
    Server { endpoint: Endpoint::new("", port.number), ..Server::default() }
}

impl Builder<'_> {
    /// The pods' side of any connection between them.
    pub(crate) fn tls(self) -> config::Tls {
        if self.spec.tls.mode == TlsMode::Disabled {
            return config::Tls::default();
        }
        let more = self.more_authorities().into_iter().map(|(file, _)| file);
        config::Tls {
            mode: config::TlsMode::Mtls,
            cert_path: Some(path(TLS, CERTIFICATE)),
            key_path: Some(path(TLS, PRIVATE_KEY)),
            ca_cert_paths: [AUTHORITIES]
                .into_iter()
                .chain(more)
                .map(|file| path(TLS, file))
                .collect(),
            ..config::Tls::default()
        }
    }

    /// The authority behind the certificate that this resource's own pods show.
    pub(crate) fn own_authority(self) -> PathBuf {
        path(TLS, if self.spec.tls.secret_ref.is_some() { "issuer-ca.crt" } else { AUTHORITIES })
    }

    /// The files that [`Self::tls`] names.
    pub(crate) fn tls_mount(self, component: &str) -> Option<Mount> {
        let own = self.spec.tls.secret_ref.as_ref().map(|own| own.name.clone());
        let certificate = own.unwrap_or_else(|| self.owner.certificate(component));
        let mount = Mount::new(TLS).key_pair(&certificate).config_map(BUNDLE);
        let more = self.more_authorities().into_iter();
        let mount = more.fold(mount, |mount, (file, item)| mount.item(file, &item));
        (self.spec.tls.mode == TlsMode::Mutual).then_some(mount)
    }

    fn more_authorities(self) -> Vec<(&'static str, Item)> {
        let tls = self.spec.tls;
        let own =
            tls.secret_ref.iter().map(|own| ("issuer-ca.crt", Item::new(&own.name, AUTHORITIES)));
        let more = tls.additional_ca_secret_ref.iter();
        own.chain(more.map(|more| ("additional-ca.crt", Item::named(more, AUTHORITIES)))).collect()
    }

    /// A listener that only one other component of the resource may call.
    pub(crate) fn internal_server(self, port: Port, caller: &str) -> Server {
        let clients = match self.spec.tls.mode {
            TlsMode::Mutual => {
                Clients { names: vec![self.owner.host(caller)], ..Clients::default() }
            }
            TlsMode::Disabled => Clients { unauthenticated: true, ..Clients::default() },
        };
        Server { tls: self.tls(), clients, ..plain_server(port) }
    }

    /// A listener for the resource's applications and for the certificates with these names. The
    /// authorities that the spec adds are the user's, and all of their certificates are let in.
    pub(crate) fn public_server(self, port: Port, mut names: Vec<String>) -> Server {
        if self.spec.tls.mode == TlsMode::Disabled {
            return plain_server(port);
        }
        names.push(self.owner.client_certificate());
        let exempt_ca_cert_paths =
            self.more_authorities().into_iter().map(|(file, _)| path(TLS, file)).collect();
        let clients = Clients { names, exempt_ca_cert_paths, ..Clients::default() };
        Server { tls: self.tls(), clients, ..plain_server(port) }
    }

    /// The way to one of the resource's Services.
    pub(crate) fn client(self, suffix: &str, port: Port) -> Client {
        Client { endpoint: Some(self.address(suffix, port)), tls: self.tls(), ..Client::default() }
    }

    pub(crate) fn address(self, suffix: &str, port: Port) -> Endpoint {
        Endpoint::new(self.owner.host(suffix), port.number)
    }

    pub(crate) fn rest_server(self) -> Server {
        let mut server = plain_server(Port::REST);
        if let Some(mount) = self.rest_certificate_mount() {
            server.tls.mode = config::TlsMode::Tls;
            server.tls.cert_path = Some(path(mount, CERTIFICATE));
            server.tls.key_path = Some(path(mount, PRIVATE_KEY));
            // `kubectl port-forward` arrives on loopback, through the API server's own TLS.
            server.clients.plain_from_loopback = true;
        }
        server
    }

    /// The mount with the certificate that REST is served with, unless it is plain.
    fn rest_certificate_mount(self) -> Option<&'static str> {
        let rest = self.spec.rest;
        match rest.tls_secret_ref {
            Some(_) => Some(REST),
            None => (self.spec.tls.mode == TlsMode::Mutual && !rest.plain_http).then_some(TLS),
        }
    }

    /// If REST is served with the pods' own certificate, `mount` with its authority as `ca.crt`.
    pub(crate) fn with_rest_authority(self, mount: &Mount) -> Option<Mount> {
        (self.rest_certificate_mount() == Some(TLS)).then(|| match &self.spec.tls.secret_ref {
            Some(own) => mount.clone().item(AUTHORITIES, &Item::new(&own.name, AUTHORITIES)),
            None => mount.clone().config_map(BUNDLE),
        })
    }

    pub(crate) fn rest_url(self, suffix: &str) -> String {
        format!("{}://{}", self.rest_scheme(), self.address(suffix, Port::REST))
    }

    pub(super) fn rest_scheme(self) -> &'static str {
        if self.rest_certificate_mount().is_some() { "https" } else { "http" }
    }

    pub(crate) fn api_keys_path(self) -> Option<PathBuf> {
        Some(path(REST, API_KEYS))
    }

    /// The files that [`Self::rest_server`] and [`Self::api_keys_path`] name.
    pub(crate) fn rest_mount(self, api_keys: &Item) -> Mount {
        let https = self.spec.rest.tls_secret_ref.iter();
        https.fold(Mount::new(REST).item(API_KEYS, api_keys), |mount, https| {
            mount.key_pair(&https.name)
        })
    }

    pub(crate) fn logging(self) -> config::Logging {
        let format = if self.spec.logging.format == LogFormat::Json { "json" } else { "text" };
        let level = format!("{:?}", self.spec.logging.level).to_lowercase();
        config::Logging { log_spec: level, format: format.into() }
    }
}
