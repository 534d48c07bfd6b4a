//! Where state lives.

use std::path::PathBuf;

use crate::{Endpoint, Interval, Retry, Secret, TlsMode, section};

section! {
    /// PostgreSQL when `url` or `endpoints` is given, else the embedded store.
    Database {
        /// A `postgres://` URL. It takes the place of `endpoints` and the three keys after it.
        url: Option<Secret> = None,
        /// Servers to try.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// The role to connect as.
        username: String = String::new(),
        /// Its password.
        password: Secret = Secret::default(),
        /// The database's name.
        database: String = "yugabyte".into(),
        /// The most connections that one process opens.
        max_connections: usize = 20,
        /// Spread connections over the endpoints, instead of trying them in order.
        load_balance: bool = false,
        /// Has no effect. Fabric-X's files set it for YugabyteDB, which Selvage does not support.
        table_pre_split_tablets: u32 = 0,
        /// Give every namespace the SQL functions that Fabric-X's own VC calls.
        fabric_x_functions: bool = false,
        /// How long a database transaction may sit idle before the server ends it, so that a
        /// frozen process holds no locks.
        idle_transaction_timeout: Interval = Interval::seconds(10),
        /// The pauses after a failure that may pass.
        retry: Retry = Retry::default(),
        /// Whose certificate the server must have.
        tls: DatabaseTls = DatabaseTls::default(),
        /// The embedded store's directory.
        path: PathBuf = "./state/".into(),
    }
}

impl Database {
    /// The PostgreSQL database at `url`.
    pub fn postgres(url: impl Into<String>) -> Self {
        Self { url: Some(Secret(url.into())), ..Self::default() }
    }

    /// The embedded store in the directory `path`.
    pub fn embedded(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

section! {
    /// TLS to the database.
    DatabaseTls {
        /// `none`, `tls`, or `mtls` for a server that asks for a client certificate.
        mode: TlsMode = TlsMode::None,
        /// The authority that vouches for the server, in PEM.
        ca_cert_path: Option<PathBuf> = None,
        /// For `mtls`, this side's certificate chain.
        cert_path: Option<PathBuf> = None,
        /// For `mtls`, this side's private key.
        key_path: Option<PathBuf> = None,
    }
}
