//! Views: reads that all see one state.
//!
//! A view costs nothing until its first read, which joins the newest snapshot if that is young
//! enough, and otherwise starts another. A snapshot lasts until its last view ends.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use selvage_config::Query;
use selvage_proto::committerpb::{IsoLevel, ViewParameters};
use selvage_state::{Reader, Store};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout_at},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Result, Status};
use uuid::Uuid;

use crate::metrics::METRICS;

/// How much longer than its last possible view the database keeps an idle snapshot.
const IDLE_MARGIN: Duration = Duration::from_secs(5);
/// Keeps deadlines within what a clock can hold, whatever the settings.
const TIMEOUT_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Views {
    store: Store,
    window: Duration,
    sharers_max: usize,
    open_max: usize,
    timeout_max: Duration,
    open: Mutex<HashMap<String, OpenView>>,
    /// The newest snapshot for each kind of view, and how many views have joined it.
    newest: Mutex<HashMap<Kind, (Weak<Snapshot>, usize)>>,
}

/// The isolation level, and whether it is not deferrable. Only views of one kind share.
type Kind = (IsoLevel, bool);

/// An open view. Dropping this ends it.
struct OpenView {
    view: Arc<View>,
    _end: DropGuard,
}

struct View {
    kind: Kind,
    deadline: Instant,
    ended: CancellationToken,
    snapshot: std::sync::OnceLock<Arc<Snapshot>>,
}

/// A reader and when it was taken, once a connection has been free for it.
#[derive(Default)]
struct Snapshot(OnceCell<(Reader, Instant)>);

impl Views {
    pub(crate) fn new(config: &Query, store: Store) -> Arc<Self> {
        Arc::new(Self {
            store,
            window: config.view_aggregation_window.0.min(TIMEOUT_MAX),
            sharers_max: config.max_aggregated_views,
            open_max: config.max_active_views,
            timeout_max: config.max_view_timeout.0.min(TIMEOUT_MAX),
            open: Mutex::default(),
            newest: Mutex::default(),
        })
    }

    /// Opens a view, and returns its id.
    pub(crate) fn begin(self: &Arc<Self>, parameters: &ViewParameters) -> Result<String> {
        let timeout = match Duration::from_millis(parameters.timeout_milliseconds) {
            Duration::ZERO => self.timeout_max,
            asked => asked.min(self.timeout_max),
        };
        let level = match parameters.iso_level() {
            IsoLevel::Unspecified => IsoLevel::Serializable,
            level => level,
        };
        let (deadline, ended) = (Instant::now() + timeout, CancellationToken::new());
        let kind = (level, parameters.non_deferrable);
        let view = View { kind, deadline, ended: ended.clone(), snapshot: Default::default() };
        let id = Uuid::new_v4().to_string();

        let mut open = self.open.lock();
        if self.open_max > 0 && open.len() >= self.open_max {
            let message = format!("{} views are open, which is max-active-views", open.len());
            return Err(Status::resource_exhausted(message));
        }
        METRICS.views.inc();
        open.insert(id.clone(), OpenView { view: view.into(), _end: ended.clone().drop_guard() });

        // Ends with the view, and so also with the service.
        let (views, expiring) = (Arc::downgrade(self), id.clone());
        tokio::spawn(async move {
            let _ = timeout_at(deadline, ended.cancelled()).await;
            if let Some(views) = views.upgrade() {
                views.open.lock().remove(&expiring);
            }
            METRICS.views.dec();
        });
        Ok(id)
    }

    pub(crate) fn end(&self, id: &str) -> Result<()> {
        let entry = self.open.lock().remove(id);
        entry.filter(|entry| entry.view.is_live()).map(drop).ok_or_else(not_open)
    }

    /// Runs `read` in the view `id`, or else on the latest state. If the view ends first, the
    /// answer is an error, never a part of the result.
    pub(crate) async fn read<T, F>(
        &self,
        id: Option<&str>,
        read: impl FnOnce(Reader) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(id) = id else { return read(self.store.latest()).await };
        let view = self.open.lock().get(id).map(|entry| Arc::clone(&entry.view));
        let view = view.filter(|view| view.is_live()).ok_or_else(not_open)?;
        let answer = async { read(self.reader(&view).await?).await };
        view.ended.run_until_cancelled(answer).await.ok_or_else(not_open)?
    }

    async fn reader(&self, view: &View) -> Result<Reader> {
        if matches!(view.kind.0, IsoLevel::ReadCommitted | IsoLevel::ReadUncommitted) {
            return Ok(self.store.latest());
        }
        let take = async || {
            let idle_max = self.window + self.timeout_max + IDLE_MARGIN;
            let reader = self.store.snapshot(Some(idle_max)).await?;
            Ok::<_, Status>((reader, Instant::now()))
        };
        let snapshot = view.snapshot.get_or_init(|| self.join(view.kind));
        Ok(snapshot.0.get_or_try_init(take).await?.0.clone())
    }

    fn join(&self, kind: Kind) -> Arc<Snapshot> {
        let mut newest = self.newest.lock();
        let (snapshot, sharers) = newest.entry(kind).or_default();
        // One that still waits for a connection will be fresh enough for anybody.
        let is_young = |snapshot: &Arc<Snapshot>| {
            !self.window.is_zero()
                && snapshot.0.get().is_none_or(|(_, taken)| taken.elapsed() < self.window)
        };
        if let Some(shared) = snapshot.upgrade().filter(is_young)
            && *sharers < self.sharers_max
        {
            *sharers += 1;
            return shared;
        }
        let fresh = Arc::default();
        (*snapshot, *sharers) = (Arc::downgrade(&fresh), 1);
        fresh
    }
}

impl View {
    fn is_live(&self) -> bool {
        Instant::now() < self.deadline
    }
}

fn not_open() -> Status {
    Status::failed_precondition("the view has ended or expired, or never existed")
}
