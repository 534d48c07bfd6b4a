//! [`Store`], the entry point of this crate, which passes each call to PostgreSQL or to the
//! embedded store.

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use selvage_config::{Database, Endpoint};
use selvage_ledger::{BlockNumber, TxId};
use selvage_telemetry::{Causes, metrics};
use tokio::time::{sleep, timeout};

use crate::{
    Changes, Error, LookupResult, Progress, Reader, Row,
    embedded::Embedded,
    metadata::{MetadataChange, check_incarnation},
    postgres::{Postgres, connect},
    read_mode::ReadMode,
    reader::{ReaderBackend, check_namespace},
};

/// The pause between the checks of [`Store::monitor`] while the database is healthy, and while it
/// is failing.
const HEALTHY_PAUSE: Duration = Duration::from_secs(1);
const FAILING_PAUSE: Duration = Duration::from_millis(250);
/// How long one check waits for the database to answer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const OUTAGE_GAUGE: (&str, &str) = ("selvage_state_outage", "1 while the state is out of service");

/// A database of state and statuses. Clones refer to the same database. Every method is safe to
/// cancel, although a cancelled write may still be applied.
#[derive(Clone)]
pub struct Store {
    backend: Backend,
    mode: ReadMode,
}

#[derive(Clone)]
enum Backend {
    Postgres(Arc<Postgres>),
    Embedded(Arc<Embedded>),
}

impl Store {
    /// Opens the store that `config` names, and creates whatever it lacks.
    ///
    /// An unreachable server does not cause an error here. The set-up then happens on first use.
    pub async fn open(config: &Database) -> Result<Self, Error> {
        Self::open_in(ReadMode::Internal, config).await
    }

    /// Opens the store for a process that only serves clients. Reads behave as with
    /// [`Self::for_clients`]. On PostgreSQL every session is read-only, so this creates no tables:
    /// calls fail with [`Outage::NoTables`](crate::Outage::NoTables) until a VC has created them.
    pub async fn open_for_clients(config: &Database) -> Result<Self, Error> {
        Self::open_in(ReadMode::Client, config).await
    }

    async fn open_in(mode: ReadMode, config: &Database) -> Result<Self, Error> {
        let backend = match server(config) {
            Some(config) => Backend::Postgres(Postgres::new(&config, mode)?),
            None => Backend::Embedded(Embedded::open(config.path.clone()).await?),
        };
        let store = Self { backend, mode };
        match store.check().await {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(store),
        }
    }

    /// Returns a handle to the same store for serving clients. Its reads take at most 5 seconds,
    /// and fail with [`Outage::CatchingUp`](crate::Outage::CatchingUp) while they could show an
    /// older state than clients have already seen.
    #[must_use]
    pub fn for_clients(&self) -> Self {
        Self { backend: self.backend.clone(), mode: ReadMode::Client }
    }

    /// Checks that the store is set up and answers.
    pub async fn check(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.check().await,
            Backend::Embedded(embedded) => embedded.check().await,
        }
    }

    /// Repeats the set-up, because the tables can be dropped while this process runs.
    pub async fn set_up(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.set_up().await,
            Backend::Embedded(_) => Ok(()),
        }
    }

    /// Checks the store repeatedly, which also drives its recovery, and tells `report` whether each
    /// check passed. The log and the gauge `selvage_state_outage` name the cause of a failure.
    /// Returns only if the store can never be used.
    pub async fn monitor(&self, report: impl Fn(bool)) -> Result<Infallible, Error> {
        let cause = Arc::new(Mutex::new(None));
        let shown = Arc::clone(&cause);
        let _observed = metrics::observe(move |page| {
            let cause: Option<&str> = *shown.lock();
            page.add(OUTAGE_GAUGE, &[("cause", cause.unwrap_or("none"))], cause.is_some());
        });
        let (mut ever_healthy, mut ever_served) = (false, false);
        loop {
            let checked = self.check_in_time().await;
            report(checked.is_ok());
            ever_healthy |= checked.is_ok();
            let fault = match checked {
                Err(error @ Error::NewerFormat(_)) => return Err(error),
                Err(error) if !ever_healthy && !error.is_transient() => return Err(error),
                // While the store catches up, the process stays ready, so that clients reach it and
                // learn why their reads are refused.
                Ok(()) if self.mode == ReadMode::Client => self.progress().await.err(),
                checked => checked.err(),
            };
            let label = fault.as_ref().map(|error| match error {
                Error::Outage(outage, _) => outage.label(),
                _ => "unavailable",
            });
            ever_served |= fault.is_none();
            if mem::replace(&mut *cause.lock(), label) != label {
                match &fault {
                    // Every start begins by catching up, which takes longer on a busy machine.
                    Some(error @ Error::Outage(crate::Outage::CatchingUp, _)) if !ever_served => {
                        tracing::info!("{error}");
                    }
                    Some(error) => tracing::warn!("waiting for the database: {}", Causes(error)),
                    None => tracing::info!("the database is available"),
                }
            }
            sleep(if fault.is_some() { FAILING_PAUSE } else { HEALTHY_PAUSE }).await;
        }
    }

    async fn check_in_time(&self) -> Result<(), Error> {
        let Backend::Postgres(postgres) = &self.backend else { return self.check().await };
        timeout(CHECK_TIMEOUT, self.check()).await.unwrap_or_else(|_| {
            postgres.retire_connections();
            Err(Error::no_answer(CHECK_TIMEOUT))
        })
    }

    /// Reads the statuses of `ids`, and **after** that the versions of `keys`, by namespace. A
    /// namespace that does not exist has no keys.
    ///
    /// The order matters: the versions include the writes of every transaction found stored.
    pub async fn look_up(
        &self,
        incarnation: &str,
        ids: &[TxId<'_>],
        keys: &[(&str, Vec<&[u8]>)],
    ) -> Result<LookupResult, Error> {
        keys.iter().try_for_each(|(id, _)| check_namespace(id))?;
        let found = match &self.backend {
            Backend::Postgres(postgres) => postgres.look_up(ids, keys).await?,
            Backend::Embedded(embedded) => embedded.look_up(ids, keys).await?,
        };
        check_incarnation(incarnation, &found.incarnation)?;
        Ok(found)
    }

    /// Applies `changes` durably. Fails with [`Error::Collision`] if any of their preconditions
    /// does not hold, including the incarnation.
    pub async fn commit(&self, mut changes: Changes<'_>) -> Result<(), Error> {
        changes.sort();
        let named = changes.namespaces.iter().map(|namespace| namespace.id);
        named.chain(changes.created()).try_for_each(check_namespace)?;
        match &self.backend {
            Backend::Postgres(postgres) => postgres.commit(&changes).await,
            Backend::Embedded(embedded) => embedded.commit(&changes).await,
        }
    }

    /// Returns how much of its chain the database has committed.
    pub async fn progress(&self) -> Result<Progress, Error> {
        let read = || async {
            match &self.backend {
                Backend::Postgres(postgres) => postgres.metadata(self.mode).await,
                Backend::Embedded(embedded) => embedded.metadata(self.mode).await,
            }
        };
        self.mode.read(read).await?.progress()
    }

    /// Records that every block up to `number` is committed, unless a later one is recorded. The
    /// block's `hash` and the `incarnation` may be empty, if they are not known.
    ///
    /// `reported` is how many blocks' results clients may have seen in an earlier incarnation, or 0
    /// if that is not known. [`Self::for_clients`] refuses reads until that many are committed.
    pub async fn advance(
        &self,
        reported: u64,
        incarnation: &str,
        number: BlockNumber,
        hash: Bytes,
    ) -> Result<(), Error> {
        let incarnation = incarnation.into();
        self.record(MetadataChange::Block { incarnation, number, hash, reported }).await
    }

    /// Records the chain that the database follows, and fails if it follows another.
    pub async fn claim_chain(&self, channel: &str, genesis_hash: Bytes) -> Result<(), Error> {
        self.record(MetadataChange::Chain { channel: channel.into(), genesis_hash }).await
    }

    async fn record(&self, change: MetadataChange) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.record(&change).await,
            Backend::Embedded(embedded) => embedded.record(change).await,
        }
    }

    /// Returns a reader for which every read sees the latest commits.
    pub fn latest(&self) -> Reader {
        let source = match &self.backend {
            Backend::Postgres(postgres) => ReaderBackend::Postgres(postgres.latest(self.mode)),
            Backend::Embedded(embedded) => ReaderBackend::Embedded(embedded.latest(self.mode)),
        };
        Reader(source, self.mode)
    }

    /// Returns a reader that keeps seeing the current state. On PostgreSQL the reader holds a
    /// connection, so this may have to wait for one, and the server may end the snapshot after
    /// `idle_max` without a read.
    pub async fn snapshot(&self, idle_max: Option<Duration>) -> Result<Reader, Error> {
        let mode = self.mode;
        let source = match &self.backend {
            Backend::Postgres(postgres) => {
                ReaderBackend::Postgres(postgres.snapshot(idle_max, mode).await?)
            }
            Backend::Embedded(embedded) => {
                ReaderBackend::Embedded(mode.read(|| embedded.snapshot(mode)).await?)
            }
        };
        Ok(Reader(source, mode))
    }

    /// Streams every row of one snapshot with its namespace, ordered by namespace and then by key.
    pub fn scan(&self) -> impl Stream<Item = Result<(String, Row), Error>> + Send + use<> {
        let store = self.clone();
        let namespaces = async move {
            let reader = store.snapshot(None).await?;
            let ids = reader.namespaces().await?;
            let scans = ids.into_iter().map(move |id| Ok::<_, Error>(reader.clone().scan(id)));
            Ok::<_, Error>(stream::iter(scans).try_flatten())
        };
        stream::once(namespaces).try_flatten()
    }
}

/// Creates a connection pool for a service that keeps its own tables beside the state's. It has the
/// same TLS, timeouts and session settings as a [`Store`] has. Returns `None` if `config` selects
/// the embedded store.
pub fn postgres_pool(config: &Database) -> Result<Option<deadpool_postgres::Pool>, Error> {
    server(config).map(|server| connect::pool(&server, false)).transpose()
}

/// Returns the settings for PostgreSQL, or `None` if `config` selects the embedded store. A user
/// name without an address selects Fabric-X's default server, and must not silently get an empty
/// embedded store.
fn server(config: &Database) -> Option<Database> {
    let mut config = config.clone();
    if config.url.is_none() && config.endpoints.is_empty() {
        if config.username.is_empty() {
            return None;
        }
        config.endpoints.push(Endpoint::new("localhost", 5433));
    }
    Some(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_without_an_address_means_fabric_xs_default_server() {
        assert_eq!(server(&Database::default()), None);
        let role = Database { username: "yugabyte".into(), ..Database::default() };
        assert_eq!(server(&role).unwrap().endpoints, [Endpoint::new("localhost", 5433)]);
    }
}
