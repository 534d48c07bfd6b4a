//! Tests clients that hold on to a resource: unfinished requests, unread responses and idle
//! connections.

use futures_util::{future::join_all, stream};
use prost::Message;
use selvage_client::grpc::{Channel, dial};
use selvage_config::Tls;
use selvage_ledger::envelope;
use selvage_proto::{
    common::HeaderType,
    orderer::{
        SeekInfo, SeekPosition, SeekSpecified, atomic_broadcast_client::AtomicBroadcastClient,
        seek_position::Type,
    },
};
use selvage_testkit::within;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

use super::*;

async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

#[tokio::test]
async fn bodies_that_never_end_keep_out_no_small_event() {
    let server = Server::start("").await;
    let request = |path: &str, bytes: usize| {
        let head =
            format!("POST {CHAIN}/{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {bytes}");
        format!("{head}\r\n\r\n{}", " ".repeat(bytes - 1))
    };
    let mut stalled = Vec::new();
    for (request, count) in [(request("events", MIB), 300), (request("events/bulk", 8 * MIB), 40)] {
        for _ in 0..count {
            stalled.push(send(server.rest, request.as_bytes()).await);
        }
    }
    assert_eq!(server.post("events", event(0)).await.unwrap().0, 200);
    assert_eq!(server.post("events/bulk", format!("[{}]", event(0))).await.unwrap().0, 200);
    drop(stalled);
    server.commits(MIB / 2).await;
    server.assert_growth_below(400, "620 MiB of unfinished bodies");
}

#[tokio::test]
async fn pages_that_are_never_read_hold_a_bounded_memory() {
    let server = Server::start("").await;
    join_all((0..8).map(|_| server.commits(MIB - 200))).await;
    let request = format!("GET {CHAIN}/blocks?limit=100 HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let stall = async |_| {
        let (mut stream, mut start) = (send(server.rest, request.as_bytes()).await, [0; 12]);
        stream.read_exact(&mut start).await.unwrap();
        assert!([b"HTTP/1.1 200", b"HTTP/1.1 503"].contains(&&start));
        stream
    };
    let stalled = within("the answers", join_all((0..150).map(stall))).await;
    server.commits(0).await;
    drop(stalled);
    let page = async || HTTP.get(format!("http://{}{CHAIN}/blocks", server.rest)).send().await.ok();
    eventually("a page", async || page().await?.error_for_status().ok()).await;
    server.assert_growth_below(600, "1,200 MiB of unread pages");
}

#[tokio::test]
async fn block_streams_that_are_never_read_are_limited_in_number_and_memory() {
    let server = Server::start("").await;
    join_all((0..400).map(|_| server.commits(2000))).await;
    let channels = [(); 2].map(|()| dial(server.grpc, &Tls::default()));
    let at =
        |number| Some(SeekPosition { r#type: Some(Type::Specified(SeekSpecified { number })) });
    let seek = SeekInfo { start: at(2), stop: at(9), ..SeekInfo::default() }.encode_to_vec();
    // Each stream asks for all blocks again and again.
    let requests = vec![envelope::unsigned(HeaderType::DeliverSeekInfo, "", "", seek.into()); 20];
    let open = async |channel: Channel| {
        AtomicBroadcastClient::new(channel).deliver(stream::iter(requests.clone())).await
    };
    let streams = join_all(channels.into_iter().cycle().take(300).map(open));
    let streams = within("the streams", streams).await;
    let refusals: Vec<_> = streams.iter().filter_map(|stream| stream.as_ref().err()).collect();
    let is_clear = |it: &&tonic::Status| {
        it.code() == Code::ResourceExhausted && it.message().contains("limit of 256 streams")
    };
    assert!(refusals.len() >= 300 - 256 && refusals.iter().all(is_clear), "{refusals:?}");
    server.commits(0).await;
    server.assert_growth_below(1000, "4,000 MiB of unread blocks");
}

#[tokio::test]
async fn idle_connections_make_way_and_leave_the_ledger_its_files() {
    let server = Server::start("ulimit -n 512").await;
    let mut stalled = Vec::new();
    for address in [server.rest, server.grpc] {
        // Send nothing, the start of the HTTP/2 preface, the start of a request, or a whole
        // request.
        for bytes in
            ["", "PRI", "GET /", "GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n"].repeat(70)
        {
            stalled.push(send(address, bytes.as_bytes()).await);
        }
    }
    let create = HTTP.post(format!("http://{}/api/ledger/chains/new/create", server.rest)).send();
    assert!(within("a new chain", create).await.unwrap().status().is_success());
    server.commits(0).await;
    assert!(!server.process.output().contains("Too many open files"));
}
