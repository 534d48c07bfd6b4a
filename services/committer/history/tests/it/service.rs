//! Runs the service, and sends it requests as a SubChain would.

use std::{net::SocketAddr, sync::LazyLock};

use selvage_api::{SearchContext, SearchPage};
use selvage_config::{Client, Database, Endpoint, History, Interval, Server};
use selvage_serve::Listener;
use selvage_testkit::{PATIENCE, eventually, within};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    chain::{Chain, Entry},
    sidecar::Sidecar,
};

/// Each test has its own runtime, so connections cannot be shared.
pub(crate) static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
});

pub(crate) struct Service {
    pub(crate) address: SocketAddr,
    task: JoinHandle<Result<(), selvage_history::Error>>,
    stop: DropGuard,
}

/// A response's status and body.
#[derive(Debug)]
pub(crate) struct Answer(pub(crate) u16, pub(crate) String);

/// Returns settings with time limits that no working test reaches.
pub(crate) fn settings(database: Database, sidecar: Endpoint) -> History {
    let mut config = History {
        server: Server::loopback(0),
        sidecar: Client::to([sidecar]),
        database,
        catch_up_timeout: Interval(PATIENCE),
        query_timeout: Interval(PATIENCE),
        ..History::default()
    };
    config.sidecar.reconnect.max_interval = Interval::millis(100);
    config
}

impl Service {
    pub(crate) async fn start(config: &History) -> Self {
        let listener = Listener::bind(&config.server).await.unwrap();
        let (address, ready) = (listener.address(), listener.readiness());
        let stop = CancellationToken::new();
        let task =
            tokio::spawn(selvage_history::serve(config.clone(), None, listener, stop.clone()));
        within("readiness", ready.wait()).await;
        Self { address, task, stop: stop.drop_guard() }
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }

    /// Gets `path`, which follows the path of the chain `default`.
    pub(crate) async fn get(&self, context: &SearchContext, path: &str) -> Answer {
        let url = format!("http://{}/api/ledger/chains/default/{path}", self.address);
        let request = HTTP.get(url).header(SearchContext::HEADER, context.to_header().as_bytes());
        let response = request.send().await.unwrap();
        Answer(response.status().as_u16(), response.text().await.unwrap())
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn ok<T: DeserializeOwned>(&self) -> T {
        assert_eq!(self.0, 200, "{:.500}", self.1);
        serde_json::from_str(&self.1).unwrap()
    }

    /// Returns the ids of a page's events, with spaces between them.
    #[track_caller]
    pub(crate) fn ids(&self) -> String {
        #[derive(Deserialize)]
        struct Event {
            event_id: String,
        }
        let events = self.ok::<SearchPage>().events.into_iter();
        let ids = events.map(|it| serde_json::from_str::<Event>(it.get()).unwrap().event_id);
        ids.collect::<Vec<_>>().join(" ")
    }

    /// Checks that this is an error in the API's shape, and returns its body.
    #[track_caller]
    pub(crate) fn refusal(&self, status: u16, words: &str) -> Value {
        assert_eq!(self.0, status, "{:.500}", self.1);
        let body: Value = serde_json::from_str(&self.1).unwrap();
        assert_eq!((&body["error"], &body["status_code"]), (&"HTTP error".into(), &status.into()));
        assert!(body["message"].as_str().unwrap().contains(words), "{body}");
        body
    }
}

/// A chain, with a service that follows it.
pub(crate) struct Fixture {
    pub(crate) chain: Chain,
    pub(crate) sidecar: Sidecar,
    pub(crate) config: History,
    pub(crate) service: Service,
}

impl Fixture {
    pub(crate) async fn start(database: Database) -> Self {
        let (chain, sidecar) = (Chain::new("founder"), Sidecar::start().await);
        sidecar.publish(&chain);
        let config = settings(database, sidecar.endpoint.clone());
        Self { service: Service::start(&config).await, chain, sidecar, config }
    }

    /// Stops the service, calls `meanwhile` with its settings, and starts it again.
    pub(crate) async fn restart(mut self, meanwhile: impl AsyncFnOnce(&mut History)) -> Self {
        self.service.stop().await;
        meanwhile(&mut self.config).await;
        Self { service: Service::start(&self.config).await, ..self }
    }

    pub(crate) fn commit(&mut self, entries: &[Entry]) {
        self.chain.push(entries);
        self.sidecar.publish(&self.chain);
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.service.get(&self.chain.context(), path).await
    }

    /// Gets `path` until the answer is not 503.
    pub(crate) async fn get_when_available(&self, path: &str) -> Answer {
        eventually("the index", async || Some(self.get(path).await).filter(|it| it.0 != 503)).await
    }
}
