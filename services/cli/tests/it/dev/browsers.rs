//! Tests that a web page cannot use its visitor's browser to reach listeners that have no API keys.

use reqwest::Method;

use super::*;
use crate::service::{HTTP, Service, free_address};

const CROSS_SITE: [(&str, &str); 5] = [
    ("Origin", "https://shop.example"),
    ("Origin", "null"),
    ("Origin", "http://127.0.0.1:1"),
    ("Sec-Fetch-Site", "cross-site"),
    ("Sec-Fetch-Site", "same-site"),
];
const FOREIGN_HOSTS: [(&str, &str); 3] =
    [("Host", "shop.example:2661"), ("Host", "localhost.shop.example"), ("Host", "notlocalhost")];
const LOCAL: [(&str, &str); 5] = [
    ("Host", "localhost:2661"),
    ("Host", "[::1]:2661"),
    ("Host", "127.0.0.1"),
    ("Sec-Fetch-Site", "none"),
    ("Content-Type", "application/x-www-form-urlencoded"),
];

async fn status(method: &Method, url: &str, (name, value): (&str, &str)) -> u16 {
    let request = HTTP.request(method.clone(), url).header(name, value).header("X-API-Key", KEY);
    let body = if method == Method::POST { r#"{"entity_id": "P", "event_type": "e"}"# } else { "" };
    let request = request.body(body);
    eventually(url, async || request.try_clone()?.send().await.ok()).await.status().as_u16()
}

impl Dev {
    /// Returns the URL of a listener that the start-up banner names.
    fn listener(&self, name: &str) -> String {
        let greeting = self.process.output();
        let address = greeting.lines().find_map(|line| line.trim().strip_prefix(name));
        format!("http://{}", address.unwrap().trim())
    }
}

#[tokio::test]
async fn a_web_page_can_neither_write_nor_read_without_a_key() {
    let root = tempfile::tempdir().unwrap();
    let dev = Dev::start(&root.path().join("data"), &[]).await;
    let (rest, database) = (free_address(), Postgres::shared().database().await);
    let settings = json!({"rest": {"endpoint": rest}, "database": {"url": database}});
    let _query = Service::start(root.path(), "query", free_address(), settings);
    for (method, url) in [
        (Method::POST, format!("{}/api/ledger/chains/default/events", dev.url)),
        (Method::GET, format!("{}/api/ledger/chains/default/blocks", dev.url)),
        (Method::GET, format!("{}/api/state/namespaces", dev.url)),
        (Method::GET, format!("http://{rest}/api/state/namespaces")),
        (Method::GET, format!("{}/metrics", dev.listener("metrics "))),
    ] {
        for header in CROSS_SITE.into_iter().chain(FOREIGN_HOSTS) {
            assert_eq!(status(&method, &url, header).await, 403, "{url} with {header:?}");
        }
        // The query service's database is empty, so it answers an admitted request with 503.
        let answered = if url.contains(&rest.to_string()) { 503 } else { 200 };
        for header in LOCAL {
            assert_eq!(status(&method, &url, header).await, answered, "{url} with {header:?}");
        }
    }
    let call = format!("{}/orderer.AtomicBroadcast/Broadcast", dev.listener("gRPC "));
    assert_eq!(status(&Method::POST, &call, CROSS_SITE[0]).await, 403);
    let probe = format!("{}/healthz", dev.listener("metrics "));
    assert_eq!(status(&Method::GET, &probe, FOREIGN_HOSTS[0]).await, 200);
}

#[tokio::test]
async fn a_server_with_keys_answers_under_any_name() {
    let directory = tempfile::tempdir().unwrap();
    let dev = Dev::with_key(directory.path()).await;
    let url = format!("{}/api/ledger/chains", dev.url);
    assert_eq!(status(&Method::GET, &url, FOREIGN_HOSTS[0]).await, 200);
}
