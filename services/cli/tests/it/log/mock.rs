//! A witness that a test can make slow, wrong or ahead of its log.

use std::sync::{Arc, Mutex};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::{Router, extract::State, http::StatusCode, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_config::Server;
use selvage_serve::Listener;
use selvage_tlog::{Checkpoint, Note, VerifierKey, tree};
use serde_json::{Value, json};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(super) struct Witness {
    pub(super) key: VerifierKey,
    pub(super) memory: Arc<Mutex<Memory>>,
    url: String,
    _server: AbortOnDropHandle<()>,
}

pub(super) struct Memory {
    /// The keys of the log that the witness trusts.
    pub(super) log_keys: Vec<VerifierKey>,
    pub(super) head: tree::Head,
    /// Whether the witness takes requests and never answers.
    pub(super) hangs: bool,
    /// How many seconds the witness's clock is behind.
    pub(super) clock_lag: u64,
    key: VerifierKey,
    pair: Ed25519KeyPair,
}

impl Witness {
    pub(super) async fn start(name: &str, log_key: &str) -> Self {
        let pair = Ed25519KeyPair::generate().unwrap();
        let key = VerifierKey::of_log(name, pair.public_key().as_ref().try_into().unwrap());
        let (key, log_keys) = (key.for_cosignatures(), vec![log_key.parse().unwrap()]);
        let head = tree::Frontier::default().head();
        let memory = Memory { log_keys, head, hangs: false, clock_lag: 0, key: key.clone(), pair };
        let memory = Arc::new(Mutex::new(memory));
        let router =
            Router::new().route("/w/add-checkpoint", post(answer)).with_state(memory.clone());
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        let url = format!("http://{}/w/", listener.address());
        let server = tokio::spawn(listener.serve_http(router, CancellationToken::new()));
        Self { key, memory, url, _server: AbortOnDropHandle::new(server) }
    }

    pub(super) fn setting(&self) -> Value {
        json!({"url": self.url, "key": self.key.to_string()})
    }
}

async fn answer(State(memory): State<Arc<Mutex<Memory>>>, body: String) -> (StatusCode, String) {
    let answer = memory.lock().unwrap().answer(&body);
    match answer {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}

impl Memory {
    fn answer(&mut self, body: &str) -> Option<(StatusCode, String)> {
        let (preamble, note) = body.split_once("\n\n").unwrap();
        let (mut lines, note) = (preamble.lines(), note.parse::<Note>().unwrap());
        let old: u64 = lines.next().unwrap().strip_prefix("old ").unwrap().parse().unwrap();
        let proof =
            Vec::from_iter(lines.map(|it| BASE64_STANDARD.decode(it).unwrap().try_into().unwrap()));
        let Checkpoint { size, root, .. } = note.text().parse().unwrap();
        let head = tree::Head { size, root };
        if self.hangs {
            return None;
        } else if !self.log_keys.iter().any(|key| note.verify(key).unwrap().is_some()) {
            return Some((StatusCode::FORBIDDEN, String::new()));
        } else if old != self.head.size {
            return Some((StatusCode::CONFLICT, format!("{}\n", self.head.size)));
        } else if !head.extends(&self.head, &proof) {
            return Some((StatusCode::UNPROCESSABLE_ENTITY, String::new()));
        }
        self.head = head;
        let time = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - self.clock_lag;
        let signature =
            self.pair.sign(format!("cosignature/v1\ntime {time}\n{}", note.text()).as_bytes());
        let mut cosigned = Note::new(note.text().into());
        cosigned.add(&self.key, &[&time.to_be_bytes(), signature.as_ref()].concat());
        Some((StatusCode::OK, cosigned.to_string().rsplit_once("\n\n").unwrap().1.into()))
    }
}
