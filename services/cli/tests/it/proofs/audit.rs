//! Tests `selvage audit` on a single chain.

use std::fs;

use axum::{
    Router,
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use selvage_config::Server;
use selvage_serve::Listener;

use super::*;

#[tokio::test]
async fn a_chain_is_sound_on_its_server_and_in_its_directory() {
    let mut node = Node::new(&["dev"], "default");
    node.config["batching"]["block-size"] = 1.into();
    node.start().await;
    // Create more blocks than fit in one page.
    node.chain().submit_bulk(&vec![NewEvent::new("P-1", "moved"); 110], None).await.unwrap();
    node.order("last").await;

    let genesis = "--genesis data/default/identity/genesis.block";
    let live = node.run(&format!("audit --url URL {genesis}")).await.expect(0, "113 blocks");
    assert_eq!(node.run(&format!("audit --data data {genesis}")).await.expect(0, ""), live);
    node.run("audit --data data/default/blocks").await.expect(0, "113 blocks");
    let other = node.run(&format!("audit --url URL --chain main_chain {genesis}")).await;
    other.expect(1, "block 0 was rewritten");

    node.run("audit --data data/main_chain --chain main_chain").await.expect(0, "main_chain is");
    node.run("audit --data data/default --chain orders").await.expect(2, "and not \"orders\"");
    node.run("audit --url URL --chain none").await.expect(2, "not found");
    node.run("audit --data data --chain none").await.expect(2, "no blocks of a chain named");
    node.kill().await;
    node.run("audit --url URL").await.expect(2, "error");
}

#[tokio::test]
async fn a_changed_byte_on_disk_names_its_block_whether_or_not_it_was_synced() {
    let mut node = Node::dev().await;
    for id in ["in-block-2", "in-block-3"] {
        node.order(id).await;
    }
    node.kill().await;
    node.start().await;
    node.order("in-block-4").await;
    node.kill().await;

    let path = node.path("data/default/blocks/00000000000000000000.log");
    let sound = fs::read(&path).unwrap();
    for number in 2..=4 {
        let (mut bytes, id) = (sound.clone(), format!("in-block-{number}"));
        bytes[sound.windows(id.len()).position(|it| it == id.as_bytes()).unwrap()] ^= 1;
        fs::write(&path, &bytes).unwrap();
        node.run("audit --data data").await.expect(1, &format!("block {number} was altered"));
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[tokio::test]
async fn a_main_chain_that_cannot_be_read_is_not_taken_for_none() {
    let node = Node::dev().await;
    let url = node.url();
    let forward = async move |uri: Uri| {
        if uri.path().contains("main_chain") {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        let request = crate::service::HTTP.get(format!("{url}{uri}")).header("x-api-key", KEY);
        axum::http::Response::from(request.send().await.unwrap()).into_response()
    };
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let audit = format!("audit --url http://{}", listener.address());
    tokio::spawn(listener.serve_http(Router::new().fallback(forward), Default::default()));

    node.run(&format!("{audit} --no-anchors")).await.expect(0, "not checked");
    node.run(&audit).await.expect(2, "cannot look for anchors on main_chain");
}
