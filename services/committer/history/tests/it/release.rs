//! A real chain that release 0.1.0 began, read through a real sidecar.

use std::{net::TcpListener, process::Command};

use selvage_api::{EntityState, SearchAccess, SearchContext, SearchPage};
use selvage_config::{Client, Database, Endpoint, Server, Sidecar};
use selvage_serve::Listener;
use selvage_testkit::{eventually, fixture, on_both_stores};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::service::{HTTP, Service, settings};

on_both_stores!(std::future::ready; history_equals_the_feed_and_the_committers_state);

async fn history_equals_the_feed_and_the_committers_state(database: Database) {
    let data = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture("data/0.1.0.tar.gz")).current_dir(&data);
    assert!(tar.status().unwrap().success());

    let mut config = selvage_dev::Settings::default();
    (config.0.data_path, config.0.rest) = (data.path().into(), Server::loopback(0));
    let (stop, (ready, address)) = (CancellationToken::new(), oneshot::channel());
    let shared = database.url.is_some().then(|| database.clone());
    let dev = selvage_dev::run(config, shared, stop.clone(), |it, _| ready.send(it.rest).unwrap());
    let observe = async {
        let _stop = stop.drop_guard_ref();
        let api = format!("http://{}/api", address.await.unwrap());
        let event = json!({"event_id": "new", "entity_id": "P-1", "event_type": "moved"});
        let url = format!("{api}/ledger/chains/default/events?wait=committed");
        eventually("a commit", async || {
            let outcome = HTTP.post(&url).json(&event).send().await.unwrap();
            (outcome.json::<Value>().await.unwrap()["status"] == "committed").then_some(())
        })
        .await;
        let get = async |path: &str| {
            let answer = async || HTTP.get(format!("{api}/{path}")).send().await.unwrap();
            let answer = eventually(path, async || answer().await.error_for_status().ok()).await;
            answer.text().await.unwrap()
        };
        let feed = get("ledger/chains/default/feed?follow=false").await;
        (feed, get("ledger/chains").await, get("state/namespaces/events/keys").await)
    };
    let (ran, (feed, chains, state)) = tokio::join!(dev, observe);
    ran.unwrap();

    // `selvage dev` does not tell where its sidecar listens, so another one serves the same ledger.
    // Its coordinator and orderer are a port that never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = Endpoint::from(silent.local_addr().unwrap());
    let mut config = Sidecar { committer: Client::to([silent.clone()]), ..Sidecar::default() };
    config.orderer.endpoints = vec![silent];
    config.ledger.path = data.path().join("default/committer/ledger");
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let history = settings(database, listener.address().into());
    tokio::spawn(selvage_sidecar::serve(config, listener, CancellationToken::new()));
    let service = Service::start(&history).await;

    let chains: Vec<selvage_api::ChainSummary> = serde_json::from_str(&chains).unwrap();
    let chain = chains.into_iter().find(|chain| chain.name == "default").unwrap();
    let context = SearchContext {
        height: chain.block_count,
        head_hash: chain.latest_block_hash.unwrap(),
        access: SearchAccess::All,
    };
    let fed = feed.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|it| *it != "{}");
    let fed: Vec<&str> = fed.collect();
    assert!(fed.len() > 13 && feed.contains(r#""status":"conflict""#));
    let page: SearchPage = service.get(&context, "events?status=any").await.ok();
    assert_eq!(page.events.iter().map(|event| event.get()).collect::<Vec<_>>(), fed);

    let state: selvage_api::StatePage = serde_json::from_str(&state).unwrap();
    assert!(!state.rows.is_empty());
    for row in state.rows {
        let found: EntityState = service.get(&context, &format!("entities/{}", row.key)).await.ok();
        assert_eq!((found.version, found.state.get()), (row.version, row.value.get()));
    }
}
