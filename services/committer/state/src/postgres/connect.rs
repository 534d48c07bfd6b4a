//! Builds a pool of PostgreSQL connections from the `database` settings.

use std::{pin::Pin, time::Duration};

use deadpool_postgres::{Connect, Manager, ManagerConfig, Pool, Runtime};
use selvage_config::{Database, DatabaseTls, Tls, TlsMode};
use tokio::task::JoinHandle;
use tokio_postgres::{
    Client, Config,
    config::{LoadBalanceHosts, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    trust::{Handshake, Trust},
    url,
};
use crate::Error;

/// How long one server may take to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a server may stay silent, even to keep-alives, before its connection counts as broken.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

/// The settings of every session. All of the store's statements are index lookups. By default the
/// planner would choose a sequential scan for a table that it last saw small, and keep that plan as
/// the table grows. It would also plan each batch again.
const SESSION: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; \
    SET plan_cache_mode = force_generic_plan; SET jit = off; \
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error";

/// Creates a pool that connects on first use. If `read_only` is set, the server refuses writes in its
/// sessions, whatever privileges the role has.
pub(crate) fn pool(settings: &Database, read_only: bool) -> Result<Pool, Error> {
    let (mut config, mut trust, handshake) = match &settings.url {
        Some(text) => url::parse(&text.0).map_err(|cause| Error::Setting("url", cause.into()))?,
        None => (from_endpoints(settings), Trust::Unverified, Handshake::default()),
    };
    match settings.tls.mode {
        TlsMode::None => {}
        TlsMode::Tls => {
            config.ssl_mode(SslMode::Require);
            trust = match (&settings.tls.ca_cert_path, trust) {
                (Some(path), _) => Trust::File(path.clone()),
                (None, Trust::Unverified) => Trust::System,
                (None, named) => named,
            };
        }
        TlsMode::Mtls => {
            config.ssl_mode(SslMode::Require);
            let DatabaseTls { mode, ca_cert_path, cert_path, key_path } = settings.tls.clone();
            let ca_cert_paths = ca_cert_path.into_iter().collect();
            trust =
                Trust::Mutual(Tls { mode, cert_path, key_path, ca_cert_paths, ..Tls::default() });
        }
    }
    if settings.load_balance {
        config.load_balance_hosts(LoadBalanceHosts::Random);
    }
    if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any
    {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    if config.get_application_name().is_none() {
        config.application_name("selvage");
    }
    let connect_timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    let silence_timeout = config.get_tcp_user_timeout().copied().unwrap_or(SILENCE_TIMEOUT);
    config.connect_timeout(connect_timeout).tcp_user_timeout(silence_timeout);
    config.keepalives_interval(config.get_keepalives_interval().unwrap_or(silence_timeout / 3));
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(silence_timeout / 3);
    }

    let key = match settings.tls.mode {
        TlsMode::Mtls => "tls",
        TlsMode::Tls if handshake.identity.is_none() => "tls.ca-cert-path",
        _ => "url",
    };
    let tls = trust.client(&handshake).map_err(|cause| Error::Setting(key, cause.into()))?;
    let idle = milliseconds(settings.idle_transaction_timeout.0);
    // This is not a startup option, because with several hosts the driver skips a server whose new
    // session is read-only.
    let access = if read_only { "SET default_transaction_read_only = on" } else { "" };
    let connector = Connector {
        tls: MakeRustlsConnect::new(tls),
        trust,
        handshake,
        session: format!(
            "{SESSION}; SET idle_in_transaction_session_timeout = {idle}; SET lock_timeout = {idle}; \
             {access}"
        ),
    };
    let servers = u32::try_from(config.get_hosts().len()).unwrap_or(u32::MAX);
    Pool::builder(Manager::from_connect(config, connector, ManagerConfig::default()))
        .max_size(settings.max_connections.clamp(1, 10_000))
        .create_timeout(Some(connect_timeout.saturating_mul(servers) + silence_timeout))
        .runtime(Runtime::Tokio1)
        .build()
        .map_err(|error| Error::Failed(error.into()))
}

/// Converts a timeout to the server's unit, in which 0 means no timeout.
pub(super) fn milliseconds(timeout: Duration) -> i32 {
    timeout.as_millis().try_into().unwrap_or(i32::MAX)
}

fn from_endpoints(settings: &Database) -> Config {
    let mut config = Config::new();
    for endpoint in &settings.endpoints {
        let host = if endpoint.host.is_empty() { "localhost" } else { &endpoint.host };
        config.host(host).port(endpoint.port);
    }
    if !settings.username.is_empty() {
        config.user(&settings.username);
    }
    config.password(&settings.password.0).dbname(&settings.database).ssl_mode(SslMode::Disable);
    config
}

/// Opens each connection with the current TLS files, and applies the session settings.
struct Connector {
    /// The TLS configuration from startup. It is used whenever the files cannot be read again.
    tls: MakeRustlsConnect,
    trust: Trust,
    handshake: Handshake,
    session: String,
}

type Connecting<'a> = Pin<
    Box<dyn Future<Output = Result<(Client, JoinHandle<()>), tokio_postgres::Error>> + Send + 'a>,
>;

impl Connect for Connector {
    fn connect(&self, config: &Config) -> Connecting<'_> {
        let config = config.clone();
        Box::pin(async move {
            let tls = self
                .trust
                .client(&self.handshake)
                .map_or_else(|_| self.tls.clone(), MakeRustlsConnect::new);
            let (client, connection) = config.connect(tls).await?;
            // The connection's error is dropped here, because the client's next call fails and
            // reports it.
            let task = tokio::spawn(async { drop(connection.await) });
            client.batch_execute(&self.session).await?;
            Ok((client, task))
        })
    }
}
