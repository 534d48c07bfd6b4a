//! The overview: a chain's health, its events over time, its newest events, and the other chains.

use askama::Template;
use axum::response::Response;
use jiff::Timestamp;
use selvage_api::{ChainStatus, ChainSummary, CommitterState, EventSummary, SearchPage};
use selvage_serve::api::{Error, Query};

use crate::{
    chart::{Chart, PERIODS, Period},
    event::{self, Badge, Row},
    format::{count, counted},
    links::Links,
    problem::{self, Problem},
    query::Search,
    visit::{Frame, NO_PARAMETERS, Visit, respond},
};

const NEWEST_EVENTS: usize = 10;

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    state: Option<Badge>,
    problems: Vec<Problem>,
    tiles: Vec<Tile>,
    period: Period,
    periods: [Period; 3],
    chart: Option<Chart>,
    /// The newest events, or `None` if the chain cannot be searched.
    newest: Option<Vec<Row>>,
    chains: Vec<ChainRow>,
}

/// One of the figures at the top of the page.
struct Tile {
    label: &'static str,
    value: String,
    note: String,
    url: Option<String>,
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
        problems: Vec::new(),
        tiles: Vec::new(),
        period,
        periods: PERIODS,
        chart: None,
        newest: None,
        chains: Vec::new(),
    };
    if visit.reads_all() {
        page.add_status(&visit).await?;
    }
    if !visit.is_restricted() {
        page.add_chains(&visit).await?;
    }
    match page.add_events(&visit).await {
        Err(error) if matches!(error.status().as_u16(), 403 | 404) => return Err(error),
        Err(error) => page.problems.push(error.into()),
        Ok(()) => {}
    }
    respond(page).await
}

impl Page {
    async fn add_chains(&mut self, visit: &Visit) -> Result<(), Error> {
        let chains: Vec<ChainSummary> = visit.json("/api/ledger/chains", NO_PARAMETERS).await?;
        let row = |chain: ChainSummary| ChainRow {
            url: Links::new(&chain.name).base,
            state: problem::chain_badge(&chain.state),
            blocks: counted(chain.block_count, "block"),
            name: chain.name,
        };
        self.chains = chains.into_iter().map(row).collect();
        Ok(())
    }

    async fn add_status(&mut self, visit: &Visit) -> Result<(), Error> {
        let status: ChainStatus = visit.json("stats", NO_PARAMETERS).await?;
        self.state = Some(problem::chain_badge(&status.stats.state));
        self.problems = problem::of_chain(&status);

        let committer = match status.committer.map(|it| it.state) {
            None => "None",
            Some(CommitterState::Current) => "Up to date",
            Some(CommitterState::Behind) => "Behind",
            Some(CommitterState::Stalled) => "Stalled",
            Some(_) => "Unreachable",
        };
        let lag = match status.committer.and_then(|it| it.lag_blocks) {
            None => "Events get no final outcome".into(),
            Some(0) => "Every block is committed".into(),
            Some(blocks) => format!("{} to commit", counted(blocks, "block")),
        };
        self.tiles = vec![
            Tile {
                label: "Events",
                // Blocks 0 and 1 each have one entry, which sets the chain up and is not an event.
                value: count(status.stats.total_events.saturating_sub(2)),
                note: "Since the chain began".into(),
                url: Some(visit.links.page("search", NO_PARAMETERS)),
            },
            Tile {
                label: "Blocks",
                value: count(status.stats.total_blocks),
                note: "Each linked to the one before".into(),
                url: Some(visit.links.page("block", NO_PARAMETERS)),
            },
            Tile { label: "Committer", value: committer.into(), note: lag, url: None },
        ];
        Ok(())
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
        let tile = Tile {
            label: "Conflicts",
            value: count(summary.total),
            note: format!("In the last {}", period.label),
            url: Some(visit.links.page("search", &conflicts[..3])),
        };
        self.tiles.insert(2, tile);
        Ok(())
    }
}
