//! The settings of the database that holds a Committer's state.

use std::path::PathBuf;

use crate::{Endpoint, Interval, Retry, Secret, TlsMode, section};

section! {
    /// Selects PostgreSQL if `url` or `endpoints` is set, and the embedded store otherwise.
    Database {
        /// A `postgres://` URL. It replaces `endpoints`, `username`, `password` and `database`.
        url: Option<Secret> = None,
        /// The PostgreSQL servers to try.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// The role to connect as.
        username: String = String::new(),
        /// The role's password.
        password: Secret = Secret::default(),
        /// The database's name.
        database: String = "yugabyte".into(),
        /// The most connections that one process opens.
        max_connections: usize = 20,
        /// Whether to spread connections over the endpoints, instead of trying them in order.
        load_balance: bool = false,
        /// Has no effect. Fabric-X's files set it for YugabyteDB, which Selvage does not support.
        table_pre_split_tablets: u32 = 0,
        /// Whether to create, for every namespace, the SQL functions that Fabric-X's own VC calls.
        fabric_x_functions: bool = false,
        /// How long a database transaction may be idle before the server ends it. This stops a
        /// frozen process from holding locks.
        idle_transaction_timeout: Interval = Interval::seconds(10),
        /// The backoff after a transient failure.
        retry: Retry = Retry::default(),
        /// TLS for the connections to PostgreSQL.
        tls: DatabaseTls = DatabaseTls::default(),
        /// The embedded store's directory.
        path: PathBuf = "./state/".into(),
    }
}

impl Database {
    /// Returns the settings for the PostgreSQL database at `url`.
    pub fn postgres(url: impl Into<String>) -> Self {
        Self { url: Some(Secret(url.into())), ..Self::default() }
    }

    /// Returns the settings for an embedded store in the directory `path`.
    pub fn embedded(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

section! {
    /// TLS settings for the connections to PostgreSQL.
    DatabaseTls {
        /// `none`, `tls`, or `mtls` for a server that asks for a client certificate.
        mode: TlsMode = TlsMode::None,
        /// The CA that must have issued the server's certificate, in PEM.
        ca_cert_path: Option<PathBuf> = None,
        /// The client's certificate chain, for `mtls`.
        cert_path: Option<PathBuf> = None,
        /// The client's private key, for `mtls`.
        key_path: Option<PathBuf> = None,
    }
}
