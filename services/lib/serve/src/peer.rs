//! [`Peer`], which tells a handler how the client of its connection was admitted.

/// How a connection's client was admitted. The listener adds it to the extensions of each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Peer {
    /// The client has no certificate, and is not [local](Self::Local).
    #[default]
    Anonymous,
    /// The client has connected over loopback, without TLS.
    Local,
    /// The client has a certificate that the listener's settings admit.
    Own,
    /// The client's certificate is admitted only by a CA that was
    /// [added at run time](crate::Listener::client_roots). This is its SHA-256 hash.
    Member([u8; 32]),
}
