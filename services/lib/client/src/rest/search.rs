//! The routes that search a chain's events, count them, and read an entity at any moment.

use reqwest::{Method, RequestBuilder, Url};

use super::{Chain, EntityState, Error, EventSummary, SearchPage, client::json};

/// Selects events. An event must meet every condition that is set, and at least one value of each
/// list. The default selects every committed event.
///
/// A time is a date such as `2026-03-01`, which means the start of that day in UTC, a time in
/// RFC 3339, or Unix seconds.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// The ids of the entities.
    pub entity_ids: Vec<String>,
    /// Texts with which the entity's id may start.
    pub entity_prefixes: Vec<String>,
    /// The event types.
    pub event_types: Vec<String>,
    /// The `user_id`s of the API keys that sent the events.
    pub submitters: Vec<String>,
    /// The organisations of those API keys.
    pub organisations: Vec<String>,
    /// Paths in the details, each with a value, such as `("items.sku", "A1")`. A path that ends in
    /// `.gt`, `.gte`, `.lt` or `.lte` compares numbers. A repeated path means "or".
    pub details: Vec<(String, String)>,
    /// The earliest `occurred_at`. For an event without one, its `timestamp` counts.
    pub from: Option<String>,
    /// The end of the period that `from` starts. An event at exactly this time is left out.
    pub to: Option<String>,
    /// The earliest `timestamp`.
    pub recorded_from: Option<String>,
    /// The end of the period that `recorded_from` starts.
    pub recorded_to: Option<String>,
    /// The outcomes: `committed`, `conflict`, `invalid` or `any`. An empty list means `committed`.
    pub statuses: Vec<String>,
    /// Whether the event must be its entity's last one, in the corrected order.
    pub latest: bool,
    /// The same as `latest`, except that `details` must hold for the entity's details and not for
    /// the event's. Each event comes with those in `entity_details`.
    pub current: bool,
    /// Whether to leave out voids, and events that have been corrected.
    pub standing: bool,
}

/// Selects one page of a search. The default is the oldest 100 events.
#[derive(Clone, Debug, Default)]
pub struct Paging {
    /// Whether the newest event comes first.
    pub newest_first: bool,
    /// The most events in the page, up to 1,000.
    pub limit: Option<u64>,
    /// The previous page's `next_cursor`.
    pub cursor: Option<String>,
}

/// The point of a chain's history at which an entity is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moment {
    /// After the chain's latest block.
    Now,
    /// After the events that were recorded by this time, which is written as in [`Conditions`].
    Time(String),
    /// At the end of the block with this number.
    Block(u64),
}

/// The length of the periods, in UTC, by which a summary counts events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketSize {
    /// One hour.
    Hour,
    /// One day.
    Day,
}

impl Chain {
    /// Returns one page of the events that meet `conditions`. The search covers every event that was
    /// reported as committed before this call.
    pub async fn search(
        &self,
        conditions: &Conditions,
        paging: &Paging,
    ) -> Result<SearchPage, Error> {
        let request = conditions.add_to(self.request(Method::GET, &["events"]));
        let order = paging.newest_first.then_some("desc");
        let request = request.query(&[("order", order), ("cursor", paging.cursor.as_deref())]);
        json(request.query(&[("limit", paging.limit)])).await
    }

    /// Counts the events that meet `conditions`, by type and by hour or day.
    pub async fn summary(
        &self,
        conditions: &Conditions,
        size: BucketSize,
    ) -> Result<EventSummary, Error> {
        let request = conditions.add_to(self.request(Method::GET, &["summary"]));
        let interval = if size == BucketSize::Hour { "hour" } else { "day" };
        json(request.query(&[("interval", interval)])).await
    }

    /// Returns an entity's state and version at `moment`. It fails with 404 if the entity had no
    /// committed event by then.
    pub async fn entity(&self, entity_id: &str, moment: &Moment) -> Result<EntityState, Error> {
        let request = self.request(Method::GET, &["entities", entity_id]);
        json(match moment {
            Moment::Now => request,
            Moment::Time(time) => request.query(&[("as_of", time)]),
            Moment::Block(number) => request.query(&[("as_of_block", number)]),
        })
        .await
    }
}

impl Conditions {
    /// Returns the conditions as a query string, as the `search` of an erasure takes them.
    pub fn to_query(&self) -> String {
        let mut url = Url::parse("search:").expect("the URL is valid");
        url.query_pairs_mut().extend_pairs(self.pairs());
        url.query().unwrap_or_default().into()
    }

    fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        request.query(&self.pairs())
    }

    fn pairs(&self) -> Vec<(String, &str)> {
        let lists = [
            ("entity_id", &self.entity_ids[..]),
            ("entity_prefix", &self.entity_prefixes),
            ("event_type", &self.event_types),
            ("submitted_by", &self.submitters),
            ("organisation", &self.organisations),
            ("status", &self.statuses),
            ("from", self.from.as_slice()),
            ("to", self.to.as_slice()),
            ("recorded_from", self.recorded_from.as_slice()),
            ("recorded_to", self.recorded_to.as_slice()),
        ];
        let fields = lists
            .iter()
            .flat_map(|(name, list)| list.iter().map(move |it| (name.to_string(), &**it)));
        let details =
            self.details.iter().map(|(path, value)| (format!("details.{path}"), &**value));

        let flags =
            [("latest", self.latest), ("current", self.current), ("standing", self.standing)];
        let flags = flags.into_iter().filter(|it| it.1).map(|(name, _)| (name.into(), "true"));
        fields.chain(details).chain(flags).collect()
    }
}
