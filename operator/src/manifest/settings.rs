//! The parts of services' settings that all have in common, and the files that they name.

use std::path::PathBuf;

use selvage_config::{self as config, Client, Endpoint, Server};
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
    pub(crate) fn tls_mount(self) -> Option<Mount> {
        let own = self.spec.tls.secret_ref.as_ref().map(|own| own.name.clone());
        let certificate = own.unwrap_or_else(|| self.owner.pod_certificate());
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

    pub(crate) fn grpc_server(self, port: Port) -> Server {
        Server { tls: self.tls(), ..plain_server(port) }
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
        if self.spec.rest.tls_secret_ref.is_some() {
            server.tls.mode = config::TlsMode::Tls;
            server.tls.cert_path = Some(path(REST, CERTIFICATE));
            server.tls.key_path = Some(path(REST, PRIVATE_KEY));
        }
        server
    }

    pub(crate) fn rest_url(self, suffix: &str) -> String {
        format!("{}://{}", self.rest_scheme(), self.address(suffix, Port::REST))
    }

    pub(super) fn rest_scheme(self) -> &'static str {
        if self.spec.rest.tls_secret_ref.is_some() { "https" } else { "http" }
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
