//! Finds free loopback ports.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicU16, Ordering},
};

/// Returns a free loopback port, for a server that cannot use port 0 or must keep its port across a
/// restart. The port is below the kernel's ephemeral range, so nothing takes it by chance.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = std::process::id().wrapping_mul(7919);
    let next = || start.wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed).into());
    std::iter::repeat_with(|| 12_000 + (next() % 20_000) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
