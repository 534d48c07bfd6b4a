//! The `ordering` workload: HTTP clients that each send a request, wait for its response, and send
//! the next.
//!
//! Requests for single events use only the API that HieraChain's server also has. The clients speak
//! HTTP/1 on plain connections to use little CPU, because they share the machine with the server.

use std::{
    fmt::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpStream, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    report::{Cpu, Percentiles},
    usage::{self, CpuTimes},
};

/// The number of entities over which events are spread by default.
pub(super) const ENTITIES: u64 = 100_000;
/// How long to wait for a connection, or for a response.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A chain on a running server.
#[derive(Clone, Debug)]
pub struct Target {
    /// The server's URL, such as `http://127.0.0.1:2661`.
    pub url: String,
    /// The chain's name. The chain is created if it does not exist.
    pub chain: String,
    /// An API key with the scopes `events` and `chains`.
    pub api_key: Option<String>,
    /// The ids of the server's processes, whose CPU time and memory are measured.
    pub processes: Vec<u32>,
}

/// The load to send. It ends after `events` or after `time`, whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The number of connections that send concurrently.
    pub clients: usize,
    /// The number of events in each request to the bulk route. If it is `None`, events are sent one
    /// by one.
    pub bulk: Option<u64>,
    /// Whether each request waits until its events have committed.
    pub committed: bool,
    /// The most events to send.
    pub events: u64,
    /// The longest time to send for.
    pub time: Duration,
    /// If this is set, the events are spread over this many entities, and follow a life cycle: an
    /// entity's first event is `received`, and the later ones are `shipped`.
    pub entities: Option<u64>,
    /// The number of the first event, so that a load can continue an earlier one.
    pub first: u64,
}

/// The results of a run. The field names appear in the output of `selvage bench --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Always `ordering`.
    pub workload: &'static str,
    /// The number of connections that sent concurrently.
    pub clients: usize,
    /// The number of events in each request, if the bulk route was used.
    pub bulk: Option<u64>,
    /// Whether each request waited until its events had committed.
    pub committed: bool,
    /// The number of events that were acknowledged.
    pub events: u64,
    /// The number of events that the server refused because it was overloaded.
    pub refused: u64,
    /// The time from the first request to the last response.
    pub seconds: f64,
    /// Acknowledged events per second.
    pub events_per_second: f64,
    /// The time from sending a request to receiving its response.
    pub latency_ms: Percentiles,
    /// CPU time per acknowledged event. Its `pipeline` field is the server's share.
    pub cpu_us_per_event: Cpu,
    /// The server's peak resident memory.
    pub peak_memory_bytes: Option<u64>,
    /// The number of events that the server held when it started, if the benchmark started it.
    pub stored: Option<u64>,
    /// How long that server took to become ready.
    pub ready_seconds: Option<f64>,
    /// The number of events that its rules rejected, including the stored ones and the warm-up.
    pub rejected: Option<u64>,
}

/// Why a REST benchmark failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("{0:?} is not a plain HTTP URL, such as http://127.0.0.1:2661")]
    Url(String),
    #[error("no answer from {0}")]
    Transport(String, #[source] Cause),
    #[error("the server answered {0}: {1}")]
    Refused(StatusCode, String),
    #[error("no event was acknowledged")]
    NothingMeasured,
    #[error("the server refused an event, so it is not idle")]
    Busy,
}

/// Sends `load` to `target`, and reports the results.
pub async fn run(target: &Target, load: Load) -> Result<Report, Error> {
    let connect = |_| Connection::open(target);
    let mut connections = try_join_all((0..load.clients.max(1)).map(connect)).await?;
    connections[0].create_chain().await?;

    let next_event = Arc::new(AtomicU64::new(0));
    let (cpu_before, start) = (CpuTimes::now(&target.processes), Instant::now());
    let clients = connections.into_iter().map(|mut connection| {
        let next_event = Arc::clone(&next_event);
        let client = tokio::spawn(async move { connection.drive(load, start, &next_event).await });
        async { AbortOnDropHandle::new(client).await.expect("nothing cancels a client") }
    });
    let totals = try_join_all(clients).await?;
    let (seconds, cpu_after) = (start.elapsed().as_secs_f64(), CpuTimes::now(&target.processes));

    let events: u64 = totals.iter().map(|counts| counts.acknowledged).sum();
    if events == 0 {
        return Err(Error::NothingMeasured);
    }
    let latencies = totals.iter().flat_map(|counts| &counts.latencies).copied().collect();
    Ok(Report {
        workload: "ordering",
        clients: load.clients,
        bulk: load.bulk,
        committed: load.committed,
        events,
        refused: totals.iter().map(|counts| counts.sent).sum::<u64>() - events,
        seconds,
        events_per_second: events as f64 / seconds,
        latency_ms: percentiles_ms(latencies),
        cpu_us_per_event: cpu_after.per_transaction(&cpu_before, events),
        peak_memory_bytes: usage::peak_memory_bytes(&target.processes),
        stored: None,
        ready_seconds: None,
        rejected: None,
    })
}

/// Computes percentiles in milliseconds. `latencies` must not be empty.
pub(super) fn percentiles_ms(mut latencies: Vec<Duration>) -> Percentiles {
    latencies.sort_unstable();
    let at = |percent: usize| latencies[(latencies.len() * percent - 1) / 100].as_secs_f64() * 1e3;
    Percentiles { p50: at(50), p90: at(90), p99: at(99), max: at(100) }
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) sent: u64,
    pub(super) acknowledged: u64,
    pub(super) latencies: Vec<Duration>,
}

pub(super) struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The server's `host:port`.
    authority: String,
    /// The URL path of the chain, with a trailing slash.
    path: String,
    api_key: Option<String>,
}

impl Connection {
    pub(super) async fn open(target: &Target) -> Result<Self, Error> {
        let url = target.url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
        let url = url.ok_or_else(|| Error::Url(target.url.clone()))?;
        let authority =
            format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(80));
        let connect = async {
            let stream = timeout(CALL_TIMEOUT, TcpStream::connect(&authority)).await??;
            stream.set_nodelay(true)?;
            Ok(http1::handshake(TokioIo::new(stream)).await?)
        };
        let (sender, connection) =
            connect.await.map_err(|cause| Error::Transport(authority.clone(), cause))?;
        // The connection's task ends when `sender` is dropped.
        tokio::spawn(connection);
        let path =
            format!("{}/api/ledger/chains/{}/", url.path().trim_end_matches('/'), target.chain);
        Ok(Self { sender, authority, path, api_key: target.api_key.clone() })
    }

    /// Creates the chain, unless the server already has it.
    pub(super) async fn create_chain(&mut self) -> Result<(), Error> {
        match self.post("create", String::new()).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, body) => Err(refusal(status, &body)),
        }
    }

    /// Sends events until `load` ends. The clients share `next`, the number of the next event to
    /// send.
    pub(super) async fn drive(
        &mut self,
        load: Load,
        start: Instant,
        next: &AtomicU64,
    ) -> Result<Counts, Error> {
        let query = if load.committed { "?wait=committed" } else { "" };
        let size = load.bulk.unwrap_or(1);
        let mut counts = Counts::default();
        while start.elapsed() < load.time {
            let first = next.fetch_add(size, Ordering::Relaxed);
            let count = size.min(load.events.saturating_sub(first));
            let (route, body) = match load.bulk {
                _ if count == 0 => break,
                Some(_) => ("events/bulk", format!("[{}]", events(load, first, count))),
                None => ("events", events(load, first, 1)),
            };
            let sent = Instant::now();
            let (status, body) = self.post(&[route, query].concat(), body).await?;
            counts.latencies.push(sent.elapsed());
            counts.sent += count;
            let acknowledged = match status {
                StatusCode::OK => acknowledged(&body, load),
                StatusCode::SERVICE_UNAVAILABLE => Some(0),
                _ => None,
            };
            counts.acknowledged += acknowledged.ok_or_else(|| refusal(status, &body))?.min(count);
        }
        Ok(counts)
    }

    async fn post(&mut self, route: &str, body: String) -> Result<(StatusCode, Bytes), Error> {
        let mut request = Request::post([&self.path, route].concat())
            .header(header::HOST, &self.authority)
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(key) = &self.api_key {
            request = request.header("x-api-key", key);
        }
        let exchange = async {
            self.sender.ready().await?;
            let response = self.sender.send_request(request.body(body.into())?).await?;
            Ok((response.status(), response.into_body().collect().await?.to_bytes()))
        };
        let answer = timeout(CALL_TIMEOUT, exchange).await.unwrap_or_else(|late| Err(late.into()));
        answer.map_err(|cause| Error::Transport(self.authority.clone(), cause))
    }
}

/// Returns how many events a response acknowledges. Returns `None` if the response is malformed, or
/// if an event did not commit although `load` waits for commits.
fn acknowledged(answer: &[u8], load: Load) -> Option<u64> {
    #[derive(Deserialize)]
    struct Outcome<'a> {
        status: &'a str,
    }
    #[derive(Deserialize)]
    struct Bulk<'a> {
        accepted: u64,
        #[serde(borrow)]
        results: Vec<Outcome<'a>>,
    }
    let expected = |it: &Outcome| !load.committed || matches!(it.status, "committed" | "refused");
    match load.bulk {
        // Do not parse the response, because HieraChain's has no status field.
        None if !load.committed => Some(1),
        None => expected(&serde_json::from_slice(answer).ok()?).then_some(1),
        Some(_) => {
            let bulk: Bulk = serde_json::from_slice(answer).ok()?;
            bulk.results.iter().all(expected).then_some(bulk.accepted)
        }
    }
}

/// Generates `count` comma-separated events of about 220 bytes each. They avoid the words that
/// HieraChain bans.
fn events(load: Load, offset: u64, count: u64) -> String {
    let mut text = String::with_capacity(256 * count as usize);
    for number in (load.first + offset..).take(count as usize) {
        let (entity, weight) = (number % load.entities.unwrap_or(ENTITIES), 100 + number % 900);
        let kind = load
            .entities
            .map_or("scanned", |all| if number < all { "received" } else { "shipped" });
        let _ = write!(
            text,
            concat!(
                r#"{{"entity_id":"PALLET-{:06}","event_type":"{}","details":{{"sequence":{},"#,
                r#""weight":{}.5,"location":"Rotterdam, Maasvlakte terminal, gate 12","#,
                r#""carrier":"Northern Lines","temperature":4.25,"seal_intact":true}}}},"#,
            ),
            entity, kind, number, weight,
        );
    }
    text.pop();
    text
}

fn refusal(status: StatusCode, body: &[u8]) -> Error {
    Error::Refused(status, format!("{:.300}", String::from_utf8_lossy(body)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { clients, events, refused, seconds, events_per_second, .. } = self;
        let each = self.bulk.map_or("one event".into(), |count| format!("{count} events"));
        writeln!(f, "workload     ordering, {clients} clients, {each} a request")?;
        if let (Some(stored), Some(ready)) = (self.stored, self.ready_seconds) {
            writeln!(f, "start        ready in {ready:.2} s, with {stored} events stored")?;
        }
        let outcome = if self.committed { "committed" } else { "acknowledged" };
        writeln!(f, "{outcome:12} {events} events in {seconds:.2} s, {refused} turned away")?;
        if let Some(rejected @ 1..) = self.rejected {
            writeln!(f, "rejected     {rejected} events")?;
        }
        writeln!(f, "throughput   {events_per_second:.0} events/s")?;
        write!(f, "latency      {} ms", self.latency_ms)?;
        if let Cpu { pipeline: Some(server), driver: Some(driver), .. } = self.cpu_us_per_event {
            write!(f, "\nCPU an event server {server:.1} µs, driver {driver:.1} µs")?;
        }
        if let Some(bytes) = self.peak_memory_bytes {
            write!(f, "\npeak memory  server {} MiB", bytes >> 20)?;
        }
        Ok(())
    }
}
