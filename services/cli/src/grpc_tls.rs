//! The TLS flags of the commands that connect to gRPC services.

use std::path::PathBuf;

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use selvage_config::{Tls, TlsMode};

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsArgs {
    /// Use TLS, and trust this CA certificate. May be repeated
    #[arg(long, value_name = "FILE", env = "SELVAGE_TLS_CA")]
    tls_ca: Vec<PathBuf>,
    /// Use mutual TLS, with this client certificate
    #[arg(long, value_name = "FILE", env = "SELVAGE_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of the client certificate
    #[arg(long, value_name = "FILE", env = "SELVAGE_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    /// Returns the TLS settings. If `mode` is `None`, the mode follows from which files were given.
    pub(crate) fn settings(&self, mode: Option<TlsMode>) -> Tls {
        let implied = match (&self.tls_cert, &self.tls_ca[..]) {
            (Some(_), _) => TlsMode::Mtls,
            (None, [_, ..]) => TlsMode::Tls,
            (None, []) => TlsMode::None,
        };
        Tls {
            mode: mode.unwrap_or(implied),
            cert_path: self.tls_cert.clone(),
            key_path: self.tls_key.clone(),
            ca_cert_paths: self.tls_ca.clone(),
            ..Tls::default()
        }
    }
}

pub(crate) fn modes() -> impl TypedValueParser<Value = TlsMode> {
    PossibleValuesParser::new(["none", "tls", "mtls"]).map(|mode| match &*mode {
        "none" => TlsMode::None,
        "tls" => TlsMode::Tls,
        _ => TlsMode::Mtls,
    })
}
