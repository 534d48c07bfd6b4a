//! A TCP proxy that injects network faults.

use std::{io, net::SocketAddr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

/// A TCP proxy on loopback that can close connections and hold back bytes.
pub struct Proxy {
    address: SocketAddr,
    faults: watch::Sender<Faults>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
struct Faults {
    target: SocketAddr,
    requests_held: bool,
    replies_held: bool,
    cuts: u64,
}

impl Proxy {
    /// Starts a proxy on a new port that forwards to `target`.
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (faults, watched) =
            watch::channel(Faults { target, requests_held: false, replies_held: false, cuts: 0 });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, watched.clone()));
            }
        });
        Self { address, faults, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns the address to which clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the address to which new connections are forwarded.
    pub fn target(&self) -> SocketAddr {
        self.faults.borrow().target
    }

    /// Closes every open connection, and discards the bytes that were held back.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| faults.cuts += 1);
    }

    /// Holds back what clients send, or lets it through again.
    pub fn hold_requests(&self, held: bool) {
        self.faults.send_modify(|faults| faults.requests_held = held);
    }

    /// Holds back what the target sends, or lets it through again.
    pub fn hold_replies(&self, held: bool) {
        self.faults.send_modify(|faults| faults.replies_held = held);
    }

    /// Sends new connections to another target.
    pub fn redirect(&self, target: SocketAddr) {
        self.faults.send_modify(|faults| faults.target = target);
    }
}

async fn relay(mut client: TcpStream, mut faults: watch::Receiver<Faults>) -> io::Result<()> {
    let start = *faults.borrow();
    let mut server = TcpStream::connect(start.target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let requests = copy(from_client, to_server, faults.clone(), |faults| faults.requests_held);
    let replies = copy(from_server, to_client, faults.clone(), |faults| faults.replies_held);
    tokio::select! {
        // Check for a cut first, so that bytes held before it are never delivered after it.
        biased;
        _ = faults.wait_for(|faults| faults.cuts != start.cuts) => {}
        _ = async { tokio::join!(requests, replies) } => {}
    }
    Ok(())
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut faults: watch::Receiver<Faults>,
    held: fn(&Faults) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        let _ = faults.wait_for(|faults| !held(faults)).await;
        if count == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..count]).await?;
    }
}
