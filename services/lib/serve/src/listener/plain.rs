//! Plain connections to a listener that serves TLS.

use std::io;

use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::TcpStream,
};

/// The type of a TLS handshake record. No HTTP request starts with this byte.
const HANDSHAKE: u8 = 0x16;
const REFUSAL: &str = r#"{"error":"HTTP error","message":"This port serves TLS. Use https:// in the URL","status_code":400}"#;

/// Waits for the client's first byte, and leaves it unread.
pub(super) async fn is_plain(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [HANDSHAKE];
    stream.peek(&mut first).await?;
    Ok(first != [HANDSHAKE])
}

/// Answers 400. A TLS alert would mean nothing to this client.
pub(super) async fn refuse(mut stream: TcpStream) -> io::Result<()> {
    let answer = format!(
        "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\
         content-length: {}\r\n\r\n{REFUSAL}",
        REFUSAL.len()
    );
    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with unread input would reset the connection, and could discard the answer.
    copy(&mut stream, &mut sink()).await.map(drop)
}
