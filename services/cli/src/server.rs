//! The flags of the commands that call a server's REST API.

use std::path::PathBuf;

use clap::Args;
use selvage_client::rest::{Chain, Client};
use selvage_config::{Tls, TlsMode};

/// The flags that say how to connect to a server's REST API.
#[derive(Args, Clone, Default)]
pub(crate) struct ServerArgs {
    /// The URL of the server's REST API
    #[arg(long, env = "SELVAGE_URL", default_value = "http://127.0.0.1:2661")]
    pub(crate) url: String,
    /// The API key to present to the server
    #[arg(long, value_name = "KEY", env = "SELVAGE_API_KEY", hide_env_values = true)]
    pub(crate) api_key: Option<String>,
    /// An OpenID provider's token to present in place of an API key
    #[arg(long, env = "SELVAGE_TOKEN", hide_env_values = true, conflicts_with = "api_key")]
    pub(crate) token: Option<String>,
    /// A file that holds such a token. It is read again for each request
    #[arg(long, value_name = "FILE", env = "SELVAGE_TOKEN_FILE", conflicts_with_all = ["api_key", "token"])]
    pub(crate) token_file: Option<PathBuf>,
    /// The CA certificate for an https server [default: the system's CAs]
    #[arg(long, value_name = "FILE", env = "SELVAGE_CA_CERT")]
    pub(crate) ca_cert: Option<PathBuf>,
}

impl ServerArgs {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let mode = if self.ca_cert.is_some() { TlsMode::Tls } else { TlsMode::None };
        let tls =
            Tls { mode, ca_cert_paths: Vec::from_iter(self.ca_cert.clone()), ..Tls::default() };
        let client = Client::with_tls(&self.url, &tls)?;
        Ok(match (&self.api_key, &self.token, &self.token_file) {
            (Some(key), ..) => client.api_key(key)?,
            (_, Some(token), _) => client.token(token)?,
            (.., Some(path)) => client.token_file(path)?,
            _ => client,
        })
    }
}

/// The flags that select a chain on a server.
#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct ChainArgs {
    /// The name of the chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    pub(crate) chain: String,
    #[command(flatten)]
    pub(crate) server: ServerArgs,
}

impl ChainArgs {
    pub(crate) fn chain(&self) -> anyhow::Result<Chain> {
        Ok(self.server.client()?.chain(&self.chain))
    }
}
