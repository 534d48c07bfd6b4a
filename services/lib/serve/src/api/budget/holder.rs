//! Tracks which client the current request is charged to.

/// Identifies a client by a digest of its API key or of its token's holder. For gRPC, it is a digest
/// of the client's certificate or address.
pub(super) type Holder = [u8; 32];

tokio::task_local! {
    static HOLDER: Option<Holder>;
}

/// Runs `request`, and charges the memory and turns that it takes to `holder`, if there is one.
pub(crate) async fn on_behalf_of<T>(holder: Option<Holder>, request: impl Future<Output = T>) -> T {
    HOLDER.scope(holder, request).await
}

/// Returns the current request's client, unless the server can have no other client to share with.
pub(super) fn holder() -> Option<Holder> {
    HOLDER.try_with(|holder| *holder).ok().flatten()
}
