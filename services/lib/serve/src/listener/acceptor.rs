//! Accepts TLS connections, and reloads the certificate files when they are replaced.

use std::{fs, io, sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig, pki_types::CertificateDer, server::WebPkiClientVerifier,
};
use selvage_config::{Clients, Server, Tls, TlsMode};
use selvage_net::tls::{Error, Roots, authority_paths, chain, key, provider, roots, store};
use selvage_telemetry::{
    Causes,
    metrics::{Observed, observe},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::named_clients::NamedClients;

/// A TLS acceptor that is rebuilt whenever its files or its run-time CAs change.
pub(crate) struct Acceptor {
    tls: Tls,
    clients: Clients,
    learnt: Roots,
    current: Mutex<(Sources, TlsAcceptor)>,
}

/// The modification times of the files, and the CAs that were added at run time.
type Sources = (Vec<Option<SystemTime>>, Vec<CertificateDer<'static>>);

impl Acceptor {
    pub(crate) fn new(
        Server { tls, clients, .. }: &Server,
        learnt: Roots,
    ) -> Result<Option<Self>, Error> {
        if !clients.names.is_empty() && tls.mode != TlsMode::Mtls {
            return Err(Error::WrongMode("names", "mtls"));
        }
        if clients.plain_from_loopback && tls.mode != TlsMode::Tls {
            return Err(Error::WrongMode("plain-from-loopback", "tls"));
        }
        if tls.mode == TlsMode::None {
            return Ok(None);
        }
        let current = Mutex::new((sources(tls, clients, &learnt), server(tls, clients, &learnt)?));
        Ok(Some(Self { tls: tls.clone(), clients: clients.clone(), learnt, current }))
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.refreshed().accept(stream).await
    }

    fn refreshed(&self) -> TlsAcceptor {
        let sources = sources(&self.tls, &self.clients, &self.learnt);
        let mut current = self.current.lock();
        if current.0 != sources {
            current.0 = sources;
            match server(&self.tls, &self.clients, &self.learnt) {
                Ok(acceptor) => current.1 = acceptor,
                Err(error) => tracing::warn!("keeping the old certificates: {}", Causes(&error)),
            }
        }
        current.1.clone()
    }
}

fn sources(tls: &Tls, clients: &Clients, learnt: &Roots) -> Sources {
    let files = tls.cert_path.iter().chain(&tls.key_path).chain(authority_paths(tls));
    let files = files.chain(&clients.exempt_ca_cert_paths);
    let times = files.map(|path| fs::metadata(path).and_then(|file| file.modified()).ok());
    (times.collect(), learnt.get())
}

fn server(tls: &Tls, clients: &Clients, learnt: &Roots) -> Result<TlsAcceptor, Error> {
    let clients = match tls.mode {
        TlsMode::Mtls => {
            let verifier = |roots: RootCertStore| {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()
            };
            let (mut all, exempt) =
                (roots(tls, learnt)?, store(&clients.exempt_ca_cert_paths, learnt)?);
            all.roots.extend(store(&clients.exempt_ca_cert_paths, &Roots::default())?.roots);
            if clients.names.is_empty() {
                verifier(all)?
            } else {
                let exempt = (!exempt.is_empty()).then(|| verifier(exempt)).transpose()?;
                let own = chain(tls)?.swap_remove(0);
                Arc::new(NamedClients::new(verifier(all)?, &clients.names, own, exempt)?)
            }
        }
        TlsMode::Tls | TlsMode::None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain(tls)?, key(tls)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// Registers a gauge for the expiry time of the certificate in `tls`. Each scrape reads the file
/// again.
pub(crate) fn observe_certificate(tls: &Tls) -> Observed {
    let tls = tls.clone();
    observe(move |page| {
        if let (Some(path), Ok(chain)) = (&tls.cert_path, chain(&tls))
            && let Some(Ok((_, own))) =
                chain.first().map(|it| x509_parser::parse_x509_certificate(it))
        {
            page.add(
                (
                    "selvage_certificate_expiry_timestamp_seconds",
                    "When a listener's certificate expires",
                ),
                &[("path", &path.to_string_lossy())],
                own.validity().not_after.timestamp(),
            );
        }
    })
}
