//! Views, which let several gRPC reads see the same state.
//!
//! A view uses no database resources until its first read. That read joins the newest snapshot if
//! it is recent enough, and otherwise takes a new one. A snapshot is released when its last view
//! ends.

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

/// A margin added to the time for which the database keeps an idle snapshot, so that it outlasts
/// every view that can use it.
const IDLE_MARGIN: Duration = Duration::from_secs(5);
/// The cap on configured durations, which prevents a deadline from overflowing the clock.
const TIMEOUT_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Views {
    store: Store,
    window: Duration,
    shared_views_max: usize,
    open_max: usize,
    timeout_max: Duration,
    open: Mutex<HashMap<String, OpenView>>,
    /// The newest snapshot for each kind of view, and how many views have joined it.
    newest: Mutex<HashMap<Kind, (Weak<Snapshot>, usize)>>,
}

/// A view's isolation level and its `non_deferrable` flag. Only views of the same kind share a
/// snapshot.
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

/// A snapshot's reader and the time at which it was taken. It is empty until a database connection
/// is available.
#[derive(Default)]
struct Snapshot(OnceCell<(Reader, Instant)>);

impl Views {
    pub(crate) fn new(config: &Query, store: Store) -> Arc<Self> {
        Arc::new(Self {
            store,
            window: config.view_aggregation_window.0.min(TIMEOUT_MAX),
            shared_views_max: config.max_aggregated_views,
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

        // This task removes the view when it expires. It ends when the view does, and therefore
        // also when the service stops.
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

    /// Runs `read` in the view `id`, or on the latest state if there is no id. If the view ends
    /// during the read, this returns an error and never a partial result.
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

    /// Returns the newest snapshot of this `kind` if another view may share it, and otherwise a new
    /// one.
    fn join(&self, kind: Kind) -> Arc<Snapshot> {
        let mut newest = self.newest.lock();
        let (snapshot, shared_views) = newest.entry(kind).or_default();
        // A snapshot that is still waiting for a connection has not been taken yet, so it is recent
        // enough for any view.
        let is_recent = |snapshot: &Arc<Snapshot>| {
            !self.window.is_zero()
                && snapshot.0.get().is_none_or(|(_, taken)| taken.elapsed() < self.window)
        };
        if let Some(shared) = snapshot.upgrade().filter(is_recent)
            && *shared_views < self.shared_views_max
        {
            *shared_views += 1;
            return shared;
        }
        let fresh = Arc::default();
        (*snapshot, *shared_views) = (Arc::downgrade(&fresh), 1);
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
