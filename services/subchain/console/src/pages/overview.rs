//! The overview: a chain's health, its events over time, its newest events and rejections, and the
//! other chains.

use askama::Template;
use axum::response::Response;
use futures_util::future::OptionFuture;
use jiff::Timestamp;
use selvage_api::{
    ChainStatus, ChainSummary, CommitterState, EventSummary, Rejection, RejectionPage, Replicas,
    SearchPage,
};
use selvage_serve::api::{Error, Query};

use crate::{
    chart::{Chart, PERIODS, Period},
    event::{self, Badge, Reference, Row},
    format::{NAME_CHARS, Time, count, counted, visible},
    health::{Health, Tile, state_badge},
    links::Links,
    problem::Problem,
    query::Search,
    visit::{Frame, NO_PARAMETERS, Visit, respond},
};

const NEWEST_EVENTS: usize = 10;
const NEWEST_REJECTIONS: usize = 5;
/// The most characters shown of the reason for a rejection.
const REASON_CHARS: usize = 300;

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    state: Option<Badge>,
    counts: Vec<Tile>,
    health: Health,
    period: Period,
    periods: [Period; 3],
    chart: Option<Chart>,
    /// The newest events, or `None` if the chain cannot be searched.
    newest: Option<Vec<Row>>,
    /// The newest rejections, or why they cannot be read.
    rejections: Result<Vec<RejectionRow>, Problem>,
    chains: Vec<ChainRow>,
}

struct RejectionRow {
    event: Reference,
    reason: String,
    sender: Option<String>,
    time: Option<Time>,
}

struct ChainRow {
    name: String,
    url: String,
    state: Badge,
    blocks: String,
}

/// Handles `GET /` and `GET /chains/{chain}`.
pub(super) async fn get(visit: Visit, query: Query) -> Result<Response, Error> {
    let period = query.choice("period", &PERIODS.map(|it| (it.name, it)))?.unwrap_or(PERIODS[0]);
    let mut page = Page {
        frame: visit.frame("overview", "Overview"),
        state: None,
        counts: Vec::new(),
        health: Health::default(),
        period,
        periods: PERIODS,
        chart: None,
        newest: None,
        rejections: Ok(Vec::new()),
        chains: Vec::new(),
    };
    // On a chain that is in trouble, each of these waits for seconds.
    let (status, events, rejections) = tokio::join!(
        OptionFuture::from(visit.reads_all().then(|| status(&visit))),
        page.add_events(&visit),
        rejections(&visit),
    );
    let mut is_serving = false;
    if let Some((status, replicas)) = status.transpose()? {
        is_serving = matches!(&*status.stats.state, "active" | "lockdown")
            && status.committer.is_some_and(|it| it.state == CommitterState::Current);
        page.add_status(&status, &replicas, &visit.links);
    }
    if !visit.is_restricted() {
        page.add_chains(&visit).await?;
    }
    page.rejections = rejections.map_err(Problem::from);
    match events {
        Err(error) if matches!(error.status().as_u16(), 403 | 404) => return Err(error),
        Err(error) => {
            // If the replicas and the Committer work, the cause is the search index.
            let is_index = error.status().as_u16() == 503 && is_serving;
            let runbook = is_index.then_some("docs/tasks/alerts.md#selvagehistorybehind");
            page.health.problems.push(Problem { runbook, ..error.into() });
        }
        Ok(()) => {}
    }
    respond(page).await
}

async fn status(visit: &Visit) -> Result<(ChainStatus, Replicas), Error> {
    tokio::try_join!(visit.json("stats", NO_PARAMETERS), visit.json("replicas", NO_PARAMETERS))
}

async fn rejections(visit: &Visit) -> Result<Vec<RejectionRow>, Error> {
    let page: RejectionPage = visit.json("rejections", &[("limit", NEWEST_REJECTIONS)]).await?;
    let row = |it: Rejection| RejectionRow {
        event: Reference::to_event(&it.event_id, &visit.links),
        reason: visible(&it.message, REASON_CHARS),
        sender: it.submitted_by.or(it.organisation).map(|name| visible(&name, NAME_CHARS)),
        time: Time::from_seconds(it.timestamp),
    };
    Ok(page.rejections.into_iter().map(row).collect())
}

impl Page {
    async fn add_chains(&mut self, visit: &Visit) -> Result<(), Error> {
        let chains: Vec<ChainSummary> = visit.json("/api/ledger/chains", NO_PARAMETERS).await?;
        let row = |chain: ChainSummary| ChainRow {
            url: Links::new(&chain.name).base,
            state: state_badge(&chain.state),
            blocks: counted(chain.block_count, "block"),
            name: chain.name,
        };
        self.chains = chains.into_iter().map(row).collect();
        Ok(())
    }

    fn add_status(&mut self, status: &ChainStatus, replicas: &Replicas, links: &Links) {
        self.state = Some(state_badge(&status.stats.state));
        self.health = Health::new(status, replicas);
        // A replica whose files are closed knows none of the counts.
        if status.stats.total_blocks == 0 {
            return;
        }
        let sizes = [
            Tile {
                label: "Events",
                // Blocks 0 and 1 each have one entry, which sets the chain up and is not an event.
                value: count(status.stats.total_events.saturating_sub(2)),
                note: "Including the chain's own records".into(),
                url: Some(links.page("search", NO_PARAMETERS)),
            },
            Tile {
                label: "Blocks",
                value: count(status.stats.total_blocks),
                note: "Each linked to the one before".into(),
                url: Some(links.page("block", NO_PARAMETERS)),
            },
        ];
        self.counts.splice(..0, sizes);
        self.counts.push(Tile {
            label: "Rejections",
            value: count(status.rejected_events.unwrap_or(0)),
            note: "Since the chain began".into(),
            url: Some("#rejections".into()),
        });
    }

    async fn add_events(&mut self, visit: &Visit) -> Result<(), Error> {
        let newest = visit.get("events", &Search(Vec::new()).for_api(NEWEST_EVENTS, None)).await?;
        let rows = |page: SearchPage, links: &Links| event::rows(&page.events, links);
        self.newest = Some(visit.parse(newest, rows).await?);
        // The index keeps counts only for the whole chain, so another chart would read every event.
        if !visit.reads_all() {
            return Ok(());
        }
        let (now, period) = (Timestamp::now().as_second(), self.period);
        let all = visit.get("summary", &period.parameters(now, "any")).await?;
        let chart = move |all: EventSummary, links: &Links| Chart::new(&all, period, now, links);
        self.chart = Some(visit.parse(all, chart).await?);

        let conflicts = period.parameters(now, "conflict");
        let summary: EventSummary = visit.json("summary", &conflicts).await?;
        self.counts.push(Tile {
            label: "Conflicts",
            value: count(summary.total),
            note: format!("In the last {}", period.label),
            url: Some(visit.links.page("search", &conflicts[..3])),
        });
        Ok(())
    }
}
