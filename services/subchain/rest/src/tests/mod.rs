//! Tests of the API over HTTP, on a real chain. This file holds their shared server and helpers.

mod atomic;
mod batches;
mod bulk;
mod certification;
mod chains;
mod committer;
mod config;
mod contract;
mod dry_run;
mod erasure;
mod events;
mod feed;
mod keys;
mod lag;
mod links;
mod parties;
mod rebuilds;
mod receipts;
mod relay;
mod schemes;

use std::{fs, sync::Arc};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use selvage_config::{Interval, Ordering};
use selvage_event::json::{Json, Style};
use selvage_ordering::{Candidate, Hooks, Host, Rule};
use selvage_serve::{Listener, api::Keys};
use selvage_testkit::within;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::Mutex, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::Api;

const CHAIN: &str = "/api/ledger/chains/default";
const SIGNED: &str = "/api/admin/chains/default/secure-events";
/// The parameters that wait for a block. The default timeout can expire on a loaded machine.
const WAIT: &str = "wait=ordered&timeout=120";

struct Server {
    url: String,
    http: reqwest::Client,
    grpc: std::net::SocketAddr,
    config: Ordering,
    api: Api,
    directory: TempDir,
    /// A test locks this to pause certification.
    gate: Arc<Mutex<()>>,
    stop: CancellationToken,
    serving: JoinHandle<()>,
}

/// A rule that waits for a lock. It claims to be quick, so the chain runs it after the
/// acknowledgement.
struct Gate(Arc<Mutex<()>>);

impl Rule for Gate {
    fn check(&self, _: &Candidate<'_>) -> Result<(), String> {
        drop(self.0.blocking_lock());
        Ok(())
    }

    fn is_quick(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
    json: Value,
}

impl Server {
    async fn start() -> Self {
        Self::with(|_| ()).await
    }

    async fn with(change: impl FnOnce(&mut Ordering)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut config = Ordering { data_path: directory.path().into(), ..Ordering::default() };
        config.batching.batch_timeout = Interval::millis(100);
        config.batching.enqueue_timeout = Interval::seconds(60);
        change(&mut config);
        Self::open(config, directory).await
    }

    async fn with_keys(keys: &Value) -> Self {
        Self::with(|config| set_keys(config, keys)).await
    }

    async fn restart(self) -> Self {
        self.stop.cancel();
        within("the server to stop", self.serving).await.unwrap();
        drop(self.api);
        Self::open(self.config, self.directory).await
    }

    async fn open(config: Ordering, directory: TempDir) -> Self {
        let any_port = selvage_config::Server::loopback(0);
        let rest = Listener::bind(&any_port).await.unwrap();
        let grpc = Listener::bind(&any_port).await.unwrap();
        let gate = Arc::new(Mutex::new(()));
        let pass = Gate(Arc::clone(&gate));
        let hooks = Hooks { rules: vec![Arc::new(pass)], finalizer: None };
        let host = Host::start(config.clone(), grpc.address(), hooks).await.unwrap();
        let api = Api::new(host.clone());
        let keys = Keys::open(config.api_keys_path.as_deref()).unwrap();
        let router = api.router(&keys.limited_to(&config.api_key_rate_limit), None);

        let (url, stop) = (format!("http://{}", rest.address()), CancellationToken::new());
        let grpc_address = grpc.address();
        let (chain, token) = (host.chain("default").unwrap(), stop.clone());
        let serving = tokio::spawn(async move {
            tokio::join!(rest.serve_http(router, token.clone()), host.serve(grpc, token));
        });
        within("the chain to start", chain.ready()).await;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url, http, grpc: grpc_address, config, api, directory, gate, stop, serving }
    }

    /// Starts a request. A path without a leading slash is relative to the default chain's path.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let prefix = if path.starts_with('/') { String::new() } else { format!("{CHAIN}/") };
        self.http.request(method, format!("{}{prefix}{path}", self.url))
    }

    async fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: impl ToString) -> Answer {
        send(self.request(Method::POST, path).body(body.to_string())).await
    }

    /// Submits an event, and returns its outcome once it is rejected or in a block.
    async fn order(&self, event: impl ToString) -> Value {
        self.post(&format!("events?{WAIT}"), event).await.expect(200)
    }

    /// Returns how many events the chain has ever accepted, including those that a rule then
    /// rejected.
    async fn records(&self) -> u64 {
        self.order(event("marker")).await;
        let figures = self.api.chain("default").unwrap().stats();
        let has_rules = self.config.certification != Default::default();
        figures.entries + figures.rejected - 3 - u64::from(has_rules)
    }
}

/// Sends a request, and checks its response against the OpenAPI document.
async fn send(request: RequestBuilder) -> Answer {
    let (http, request) = request.build_split();
    let request = request.unwrap();
    let (method, path) = (request.method().clone(), request.url().path().to_owned());
    let response = within("an answer", http.execute(request)).await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let text = response.text().await.unwrap();
    let json = serde_json::from_str(&text).unwrap_or_default();
    let answer = Answer { status, headers, text, json };
    contract::check(&method, &path, &answer);
    answer
}

impl Answer {
    #[track_caller]
    fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    #[track_caller]
    fn refuses(self, status: u16, words: &str) {
        let message = self.expect(status)["message"].to_string();
        assert!(message.contains(words), "{message} should contain {words}");
    }
}

fn set_keys(config: &mut Ordering, keys: &Value) {
    let path = config.data_path.join("keys.json");
    fs::write(&path, keys.to_string()).unwrap();
    config.api_keys_path = Some(path);
}

fn event(entity: &str) -> Value {
    json!({"entity_id": entity, "event_type": "made"})
}

fn event_with(more: Value) -> Value {
    let mut event = event("P-1");
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn signer(seed: u8) -> (Ed25519KeyPair, String) {
    let key = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
    let sender = format!("0x{}", hex::encode(key.public_key()));
    (key, sender)
}

fn signed(seed: u8, more: Value) -> Value {
    let (mut event, (key, sender)) = (event_with(more), signer(seed));
    event["sender"] = sender.into();
    let text = event.to_string();
    let message = Json::parse(&text, 12).unwrap().to_vec(Style::Signed);
    event["signature"] = format!("0x{}", hex::encode(key.sign(&message))).into();
    event
}
