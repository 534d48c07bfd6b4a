//! Decides which idle connections stay open for longer, and keeps their buffers small.
//!
//! HTTP/1 cannot announce that a connection is about to close. If a load balancer sends a request
//! at that moment, the request fails with 502, so the balancer must be the side that closes. HTTP/2
//! does not have this problem, because it sends GOAWAY.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// How long an HTTP/1 connection may be idle. This is longer than the ten minutes for which Google
/// Cloud's load balancers keep an idle connection.
pub(super) const TIMEOUT: Duration = Duration::from_secs(620);
/// The most bytes that an HTTP/1 connection reads at once. hyper doubles a connection's buffer of
/// 8 KiB whenever a read fills it, and keeps the larger buffer while the connection waits.
const HTTP1_READ_BYTES_MAX: u64 = (8 << 10) - 1;

/// The keep-alive state of one connection. Clones share it.
#[derive(Clone, Default)]
pub(super) struct KeepAlive(Arc<State>);

#[derive(Default)]
struct State {
    has_served_http1: AtomicBool,
    has_served_http2: AtomicBool,
    has_unread_answer: AtomicBool,
}

impl KeepAlive {
    pub(super) fn note_request(&self, version: http::Version) {
        match version < http::Version::HTTP_2 {
            true => self.0.has_served_http1.store(true, Relaxed),
            false => self.0.has_served_http2.store(true, Relaxed),
        }
    }

    /// Returns whether the connection may stay idle for [`TIMEOUT`]. One with an unread response
    /// may not, because it holds memory.
    pub(super) fn applies(&self) -> bool {
        self.0.has_served_http1.load(Relaxed) && !self.0.has_unread_answer.load(Relaxed)
    }

    pub(super) fn watch<S>(&self, stream: S) -> Watched<S> {
        Watched { stream, state: Arc::clone(&self.0) }
    }
}

/// A stream that records whether its last write was blocked by a client that is not reading. It also
/// limits the size of HTTP/1's reads.
pub(super) struct Watched<S> {
    stream: S,
    state: Arc<State>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let limit = match self.state.has_served_http2.load(Relaxed) {
            true => u64::MAX,
            false => HTTP1_READ_BYTES_MAX,
        };
        Pin::new(&mut (&mut self.stream).take(limit)).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.state.has_unread_answer.store(written.is_pending(), Relaxed);
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
