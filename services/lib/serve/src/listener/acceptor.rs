//! Accepts TLS connections, and reloads the certificate files when they are replaced.

use std::{fs, io, sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use selvage_config::{Clients, Server, Tls, TlsMode};
use selvage_net::tls::{Error, Roots, authority_paths, chain, key, provider, roots, store};
use selvage_telemetry::{
    Causes,
    metrics::{Observed, observe},
};
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::named_clients::NamedClients;
use crate::Peer;

/// A TLS acceptor that is rebuilt whenever its files or its run-time CAs change.
pub(crate) struct Acceptor {
    tls: Tls,
    clients: Clients,
    learnt: Roots,
    current: Mutex<(Sources, Handshake)>,
}

/// The TLS configuration for one state of the [`Sources`].
#[derive(Clone)]
struct Handshake {
    acceptor: TlsAcceptor,
    own_clients: OwnClients,
}

/// Which of the admitted certificates the settings admit without the CAs added at run time.
#[derive(Clone)]
enum OwnClients {
    All,
    Those(Arc<dyn ClientCertVerifier>),
    None,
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

    /// Performs the handshake, and returns the stream with the grounds on which its client was
    /// admitted.
    pub(crate) async fn accept(&self, tcp: TcpStream) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        let Handshake { acceptor, own_clients } = self.refreshed();
        let stream = acceptor.accept(tcp).await?;
        let peer = match stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first) {
            Some((leaf, issuers)) => {
                let is_own = match own_clients {
                    OwnClients::All => true,
                    OwnClients::Those(own) => {
                        own.verify_client_cert(leaf, issuers, UnixTime::now()).is_ok()
                    }
                    OwnClients::None => false,
                };
                if is_own { Peer::Own } else { Peer::Member(Sha256::digest(leaf).into()) }
            }
            None => Peer::Anonymous,
        };
        Ok((stream, peer))
    }

    fn refreshed(&self) -> Handshake {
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

fn server(tls: &Tls, clients: &Clients, learnt: &Roots) -> Result<Handshake, Error> {
    // The CAs may change at any moment, and both verifiers must be built for the same set.
    let learnt = learnt.snapshot();
    let own_clients = match learnt.get().is_empty() {
        true => OwnClients::All,
        false => {
            verifier(tls, clients, &Roots::default()).map_or(OwnClients::None, OwnClients::Those)
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier(tls, clients, &learnt)?)
        .with_single_cert(chain(tls)?, key(tls)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Handshake { acceptor: Arc::new(config).into(), own_clients })
}

/// Returns the verifier that admits the clients in the settings, and those of the `learnt` CAs.
fn verifier(
    tls: &Tls,
    clients: &Clients,
    learnt: &Roots,
) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    if tls.mode != TlsMode::Mtls {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let trusting = |roots: RootCertStore| {
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()
    };
    let (mut all, exempt) = (roots(tls, learnt)?, store(&clients.exempt_ca_cert_paths, learnt)?);
    all.roots.extend(store(&clients.exempt_ca_cert_paths, &Roots::default())?.roots);
    if clients.names.is_empty() {
        return Ok(trusting(all)?);
    }
    let exempt = (!exempt.is_empty()).then(|| trusting(exempt)).transpose()?;
    let own = chain(tls)?.swap_remove(0);
    Ok(Arc::new(NamedClients::new(trusting(all)?, &clients.names, own, exempt)?))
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
