use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use parking_lot::Mutex;
use selvage_config::{Database, Endpoint};
use selvage_ledger::{BlockNumber, TxId, Version, namespace};
use selvage_telemetry::{Causes, metrics};
use tokio::time::{sleep, timeout};

use crate::{
    Changes, Error, Outcome, Progress, Reader, Row,
    audience::Audience,
    embedded::Embedded,
    history::{Record, check_incarnation},
    postgres::Postgres,
    reader::Source,
};

/// How often [`Store::monitor`] asks a database that answers, and one that does not.
const HEALTHY_PAUSE: Duration = Duration::from_secs(1);
const FAILING_PAUSE: Duration = Duration::from_millis(250);
/// How long it waits for an answer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const OUTAGE_GAUGE: (&str, &str) = ("selvage_state_outage", "1 while the state is out of service");

/// A database of state and statuses. Clones share it. Every method is safe to cancel, although a
/// cancelled write may still be applied.
#[derive(Clone)]
pub struct Store {
    backend: Backend,
    audience: Audience,
}

#[derive(Clone)]
enum Backend {
    Postgres(Arc<Postgres>),
    Embedded(Arc<Embedded>),
}

/// The answer to [`Store::look_up`], in the order of the question.
#[derive(Debug, Default, PartialEq)]
pub struct Found {
    /// The incarnation that gave the answer.
    pub incarnation: String,
    /// For each id, what is stored under it.
    pub statuses: Vec<Option<Outcome>>,
    /// For each namespace and each of its keys, the version.
    pub versions: Vec<Vec<Option<Version>>>,
}

impl Store {
    /// Opens the store that `config` names, and creates whatever it lacks.
    ///
    /// A server that is out of reach is no error here: its first use completes the set-up.
    pub async fn open(config: &Database) -> Result<Self, Error> {
        let backend = match server(config) {
            Some(config) => Backend::Postgres(Postgres::new(&config)?),
            None => Backend::Embedded(Embedded::open(config.path.clone()).await?),
        };
        let store = Self { backend, audience: Audience::Committer };
        match store.check().await {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(store),
        }
    }

    /// The same store, as a query service must see it. Its reads fail with
    /// [`Outage::CatchingUp`](crate::Outage::CatchingUp) while they could show an older state than
    /// clients have seen before, and none of them takes longer than 5 seconds.
    #[must_use]
    pub fn for_clients(&self) -> Self {
        Self { backend: self.backend.clone(), audience: Audience::Clients }
    }

    /// Succeeds if the store is set up and answers.
    pub async fn check(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.check().await,
            Backend::Embedded(embedded) => embedded.check().await,
        }
    }

    /// Creates whatever the store lacks, again: a database can be emptied under a running process.
    pub async fn set_up(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.set_up().await,
            Backend::Embedded(_) => Ok(()),
        }
    }

    /// Keeps telling `report` whether the store answers, and mends it when it does not. The log and
    /// the gauge `selvage_state_outage` name the cause. Returns only if the store can never be used.
    pub async fn monitor(&self, report: impl Fn(bool)) -> Result<Infallible, Error> {
        let cause = Arc::new(Mutex::new(None));
        let shown = Arc::clone(&cause);
        let _observed = metrics::observe(move |page| {
            let cause: Option<&str> = *shown.lock();
            page.add(OUTAGE_GAUGE, &[("cause", cause.unwrap_or("none"))], cause.is_some());
        });
        let mut ever_healthy = false;
        loop {
            let checked = self.check_in_time().await;
            report(checked.is_ok());
            ever_healthy |= checked.is_ok();
            let fault = match checked {
                Err(error @ Error::NewerFormat(_)) => return Err(error),
                Err(error) if !ever_healthy && !error.is_transient() => return Err(error),
                // The process stays ready meanwhile, so that it can tell its clients why it refuses.
                Ok(()) if self.audience == Audience::Clients => self.progress().await.err(),
                checked => checked.err(),
            };
            let label = fault.as_ref().map(|error| match error {
                Error::Outage(outage, _) => outage.label(),
                _ => "unavailable",
            });
            if mem::replace(&mut *cause.lock(), label) != label {
                match &fault {
                    Some(error) => tracing::warn!("waiting: {}", Causes(error)),
                    None => tracing::info!("the database answers"),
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
    ) -> Result<Found, Error> {
        keys.iter().try_for_each(|(id, _)| check_namespace(id))?;
        let found = match &self.backend {
            Backend::Postgres(postgres) => postgres.look_up(ids, keys).await?,
            Backend::Embedded(embedded) => embedded.look_up(ids, keys).await?,
        };
        check_incarnation(incarnation, &found.incarnation)?;
        Ok(found)
    }

    /// Applies `changes` durably, or fails with [`Error::Collision`] if anything that they assume
    /// does not hold, the incarnation included.
    pub async fn commit(&self, mut changes: Changes<'_>) -> Result<(), Error> {
        changes.sort();
        let named = changes.namespaces.iter().map(|namespace| namespace.id);
        named.chain(changes.created()).try_for_each(check_namespace)?;
        match &self.backend {
            Backend::Postgres(postgres) => postgres.commit(&changes).await,
            Backend::Embedded(embedded) => embedded.commit(&changes).await,
        }
    }

    /// How far the database has got.
    pub async fn progress(&self) -> Result<Progress, Error> {
        let read = || async {
            match &self.backend {
                Backend::Postgres(postgres) => postgres.metadata(self.audience).await,
                Backend::Embedded(embedded) => embedded.metadata(self.audience).await,
            }
        };
        self.audience.read(read).await?.progress()
    }

    /// Records that every block up to `number` is committed, unless a later one is recorded. The
    /// block's `hash` and the `incarnation` may be empty, if they are not known.
    pub async fn advance(
        &self,
        incarnation: &str,
        number: BlockNumber,
        hash: Bytes,
    ) -> Result<(), Error> {
        self.advance_towards(0, incarnation, number, hash).await
    }

    /// As [`Self::advance`]. Clients may have seen the results of `reported` blocks in an earlier
    /// incarnation, so [`Self::for_clients`] refuses them until that many are committed.
    pub async fn advance_towards(
        &self,
        reported: u64,
        incarnation: &str,
        number: BlockNumber,
        hash: Bytes,
    ) -> Result<(), Error> {
        self.record(Record::Block { incarnation: incarnation.into(), number, hash, reported }).await
    }

    /// Records the chain that the database follows, and fails if it follows another.
    pub async fn claim_chain(&self, channel: &str, genesis_hash: Bytes) -> Result<(), Error> {
        self.record(Record::Chain { channel: channel.into(), genesis_hash }).await
    }

    async fn record(&self, record: Record) -> Result<(), Error> {
        match &self.backend {
            Backend::Postgres(postgres) => postgres.record(&record).await,
            Backend::Embedded(embedded) => embedded.record(record).await,
        }
    }

    /// A reader whose every read sees the latest commits.
    pub fn latest(&self) -> Reader {
        let source = match &self.backend {
            Backend::Postgres(postgres) => Source::Postgres(postgres.latest(self.audience)),
            Backend::Embedded(embedded) => Source::Embedded(embedded.latest(self.audience)),
        };
        Reader(source, self.audience)
    }

    /// A reader that keeps seeing the state as it is now. On PostgreSQL it holds a connection, for
    /// which it may have to wait, and the server may end it after `idle_max` without a read.
    pub async fn snapshot(&self, idle_max: Option<Duration>) -> Result<Reader, Error> {
        let audience = self.audience;
        let source = match &self.backend {
            Backend::Postgres(postgres) => {
                Source::Postgres(postgres.snapshot(idle_max, audience).await?)
            }
            Backend::Embedded(embedded) => {
                Source::Embedded(audience.read(|| embedded.snapshot(audience)).await?)
            }
        };
        Ok(Reader(source, audience))
    }

    /// Every row of one snapshot with its namespace, ordered by namespace and then by key.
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

/// Ids become part of SQL text, so every way into a store passes here.
pub(crate) fn check_namespace(id: &str) -> Result<(), Error> {
    if namespace::is_valid_id(id) { Ok(()) } else { Err(Error::UnknownNamespace(id.into())) }
}

/// The settings of the server that `config` means, if it means one. A role without an address is on
/// Fabric-X's default server, and must not get an empty embedded store in its place.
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
