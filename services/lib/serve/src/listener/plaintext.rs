//! Detects and refuses unencrypted connections to a TLS listener.

use std::io;

use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::TcpStream,
};

/// The type of a TLS handshake record. No HTTP request starts with this byte.
const HANDSHAKE: u8 = 0x16;
const REFUSAL: &str = r#"{"error":"HTTP error","message":"This port serves TLS. Use https:// in the URL","status_code":400}"#;

/// Peeks at the client's first byte, and returns whether the connection is unencrypted.
pub(super) async fn is_plain(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [HANDSHAKE];
    stream.peek(&mut first).await?;
    Ok(first != [HANDSHAKE])
}

/// Responds with an HTTP 400, because a client without TLS would not understand a TLS alert.
pub(super) async fn refuse(mut stream: TcpStream) -> io::Result<()> {
    let answer = format!(
        "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\
         content-length: {}\r\n\r\n{REFUSAL}",
        REFUSAL.len()
    );
    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await?;
    // Drain the input. Closing with unread data would reset the connection, and the client could
    // lose the response.
    copy(&mut stream, &mut sink()).await.map(drop)
}
