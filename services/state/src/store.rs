use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use selvage_config::{Database, Endpoint};
use selvage_ledger::namespace;
use selvage_runtime::Causes;
use tokio::time::{sleep, timeout};

use crate::{
    Changes, Error, Outcome, Progress, Reader, Row,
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

/// A database of state and statuses. Clones share it. Every method is safe to cancel, although a
/// cancelled write may still be applied.
#[derive(Clone)]
pub struct Store(Backend);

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
    pub versions: Vec<Vec<Option<u64>>>,
}

impl Store {
    /// Opens the store that `config` names, and creates whatever it lacks.
    ///
    /// A server that is out of reach is no error here: its first use completes the set-up.
    pub async fn open(config: &Database) -> Result<Self, Error> {
        let Some(config) = server(config) else {
            return Ok(Self(Backend::Embedded(Embedded::open(config.path.clone()).await?)));
        };
        let store = Self(Backend::Postgres(Postgres::new(&config)?));
        match store.check().await {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(store),
        }
    }

    /// Succeeds if the store is set up and answers.
    pub async fn check(&self) -> Result<(), Error> {
        match &self.0 {
            Backend::Postgres(postgres) => postgres.check().await,
            Backend::Embedded(_) => Ok(()),
        }
    }

    /// Creates whatever the store lacks, again: a database can be emptied under a running process.
    pub async fn set_up(&self) -> Result<(), Error> {
        match &self.0 {
            Backend::Postgres(postgres) => postgres.set_up().await,
            Backend::Embedded(_) => Ok(()),
        }
    }

    /// Keeps telling `report` whether the store answers. Returns only if it can never be used.
    pub async fn monitor(&self, report: impl Fn(bool)) -> Result<Infallible, Error> {
        let (mut ever_healthy, mut failing) = (false, false);
        loop {
            let checked = timeout(CHECK_TIMEOUT, self.check()).await;
            let checked = checked.unwrap_or_else(|late| Err(Error::Unavailable(late.into())));
            report(checked.is_ok());
            let failed_before = std::mem::replace(&mut failing, checked.is_err());
            match checked {
                Ok(()) if failed_before => tracing::info!("the database answers"),
                Ok(()) => {}
                Err(error @ Error::NewerFormat(_)) => return Err(error),
                Err(error) if !ever_healthy && !error.is_transient() => return Err(error),
                Err(_) if failed_before => {}
                Err(error) => tracing::warn!("waiting: {}", Causes(&error)),
            }
            ever_healthy |= !failing;
            sleep(if failing { FAILING_PAUSE } else { HEALTHY_PAUSE }).await;
        }
    }

    /// Reads the statuses of `ids`, and **after** that the versions of `keys`, by namespace. A
    /// namespace that does not exist has no keys.
    ///
    /// The order matters: the versions include the writes of every transaction found stored.
    pub async fn look_up(
        &self,
        incarnation: &str,
        ids: &[&str],
        keys: &[(&str, Vec<&[u8]>)],
    ) -> Result<Found, Error> {
        keys.iter().try_for_each(|(id, _)| check_namespace(id))?;
        let found = match &self.0 {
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
        match &self.0 {
            Backend::Postgres(postgres) => postgres.commit(&changes).await,
            Backend::Embedded(embedded) => embedded.commit(&changes).await,
        }
    }

    /// How far the database has got.
    pub async fn progress(&self) -> Result<Progress, Error> {
        match &self.0 {
            Backend::Postgres(postgres) => postgres.metadata().await?.progress(),
            Backend::Embedded(embedded) => embedded.metadata().await?.progress(),
        }
    }

    /// Records that every block up to `number` is committed, unless a later one is recorded. The
    /// block's `hash` and the `incarnation` may be empty, if they are not known.
    pub async fn advance(&self, incarnation: &str, number: u64, hash: Bytes) -> Result<(), Error> {
        self.record(Record::Block { incarnation: incarnation.into(), number, hash }).await
    }

    /// Records the chain that the database follows, and fails if it follows another.
    pub async fn claim_chain(&self, channel: &str, genesis_hash: Bytes) -> Result<(), Error> {
        self.record(Record::Chain { channel: channel.into(), genesis_hash }).await
    }

    async fn record(&self, record: Record) -> Result<(), Error> {
        match &self.0 {
            Backend::Postgres(postgres) => postgres.record(&record).await,
            Backend::Embedded(embedded) => embedded.record(record).await,
        }
    }

    /// A reader whose every read sees the latest commits.
    pub fn latest(&self) -> Reader {
        Reader(match &self.0 {
            Backend::Postgres(postgres) => Source::Postgres(postgres.latest()),
            Backend::Embedded(embedded) => Source::Embedded(embedded.latest()),
        })
    }

    /// A reader that keeps seeing the state as it is now. On PostgreSQL it holds a connection, for
    /// which it may have to wait, and the server may end it after `idle_max` without a read.
    pub async fn snapshot(&self, idle_max: Option<Duration>) -> Result<Reader, Error> {
        Ok(Reader(match &self.0 {
            Backend::Postgres(postgres) => Source::Postgres(postgres.snapshot(idle_max).await?),
            Backend::Embedded(embedded) => Source::Embedded(embedded.snapshot()),
        }))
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
