//! The settings of the history service.

use crate::{Client, Database, Interval, Logging, Server, section};

section! {
    /// The settings of `selvage start history`.
    History {
        /// The HTTP listener. It asks for no API key, so only the SubChain may be able to reach it.
        server: Server = Server::loopback(8001),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2118),
        /// What is logged, and how.
        logging: Logging = Logging::default(),
        /// The sidecar whose blocks are indexed. The default is `localhost:4001`.
        sidecar: Client = Client::default(),
        /// Where the index is stored: the Committer's PostgreSQL database, or a directory that is
        /// not the state's.
        database: Database = Database::embedded("./history/"),
        /// The namespace to which the SubChain writes its events.
        namespace: String = "events".into(),
        /// How long a request waits for the index to reach the chain's height before it gets 503.
        catch_up_timeout: Interval = Interval::seconds(3),
        /// How long a request may spend reading the index before it is stopped.
        query_timeout: Interval = Interval::seconds(10),
    }
}
