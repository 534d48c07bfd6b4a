//! A client's view of a channel: a query service to read from, and orderers to send to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use prost::Message;
use selvage_client::grpc::{self, Channel};
use selvage_config::{Endpoint, Interval, Tls};
use selvage_ledger::{
    Height, Status, TX_ID_BYTES_MAX, envelope,
    form::{self, Rules},
    namespace::{CHECKPOINT, CONFIG, CONFIG_KEY, META, SNAPSHOT},
};
use selvage_policy::{ChannelConfig, Checker, NamespacePolicy, PolicySet};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem, Tx},
    committerpb::{
        Query, QueryNamespace, Row, TxStatusQuery, query_service_client::QueryServiceClient,
    },
    common::{ChannelHeader, Envelope, HeaderType},
    servicepb::VerifierUpdates,
    sized,
};
use tokio::time::{sleep, timeout};

use crate::{
    draft::{Draft, ExpectedVersion, check_id},
    keyring::Keyring,
    orderers::Orderers,
    policy::Policy,
};

/// The most keys in one query. This is a tenth of a query service's default limit.
const QUERY_KEYS_MAX: usize = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How to connect to a channel.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The address of a Committer's query service.
    pub query: Endpoint,
    /// The client's TLS settings for the query service.
    pub query_tls: Tls,
    /// The orderers to send to. If this is empty, the endpoints in the channel config are used.
    pub orderers: Vec<Endpoint>,
    /// The client's TLS settings for the orderers. The CAs in the channel config are also trusted.
    pub orderer_tls: Tls,
    /// How long to wait for a response, or for a transaction's status.
    pub timeout: Interval,
}

/// A connection to a channel. It keeps using the config that the channel had at
/// [`Network::connect`].
pub struct Network {
    query: QueryService,
    orderers: Orderers,
    config: ChannelConfig,
    stored_config: ConfigTransaction,
}

/// An existing namespace.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// The namespace's id.
    pub id: String,
    /// The number of times that its policy has been replaced.
    pub version: u64,
    /// Its current endorsement policy.
    pub policy: Policy,
}

/// An endorsed transaction that is ready to send.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// The transaction's id.
    pub id: String,
    envelope: Envelope,
}

/// The final result of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The transaction's position in the chain.
    pub height: Height,
    /// The transaction's status.
    pub status: Status,
}

impl Network {
    /// Connects to the query service, and reads the channel config from it.
    pub async fn connect(settings: Settings) -> anyhow::Result<Self> {
        let query = QueryService {
            channel: grpc::dial(settings.query.clone(), &settings.query_tls),
            endpoint: settings.query,
            timeout: settings.timeout,
        };
        let row = query.rows(CONFIG, &[CONFIG_KEY.into()]).await?.pop();
        let row = row.context("the Committer has not committed block 0 yet")?;
        let config =
            ChannelConfig::load(row.value.clone()).context("the channel config is not valid")?;
        let orderers = Orderers::new(settings.orderers, &config, settings.orderer_tls);
        let stored_config = ConfigTransaction { envelope: row.value, version: row.version };
        Ok(Self { query, orderers, config, stored_config })
    }

    /// Returns every namespace that has a policy in `_meta`, sorted by id.
    pub async fn namespaces(&self) -> anyhow::Result<Vec<Namespace>> {
        let mut items =
            self.query.ask(self.query.client().get_namespace_policies(())).await?.policies;
        items.sort_by(|a, b| a.namespace.cmp(&b.namespace));
        let read = |PolicyItem { namespace, policy, version }| {
            let policy = Policy::decode(policy).with_context(|| format!("{namespace:?}"))?;
            Ok(Namespace { id: namespace, version, policy })
        };
        items.into_iter().map(read).collect()
    }

    /// Returns the draft of a transaction that creates a namespace.
    pub async fn creation(&self, id: &str, policy: &Policy) -> anyhow::Result<Draft> {
        let draft = self.policy_change(id, ExpectedVersion::Absent, policy)?;
        ensure!(
            self.policy_row(id).await?.is_none(),
            "the namespace {id} exists already; `namespace update` replaces its policy"
        );
        Ok(draft)
    }

    /// Returns the draft of a transaction that replaces a namespace's policy.
    pub async fn update(&self, id: &str, policy: &Policy) -> anyhow::Result<Draft> {
        let row = self.policy_row(id).await?.with_context(|| missing(id))?;
        self.policy_change(id, ExpectedVersion::Exactly(row.version), policy)
    }

    fn policy_change(
        &self,
        id: &str,
        version: ExpectedVersion,
        policy: &Policy,
    ) -> anyhow::Result<Draft> {
        check_id(id)?;
        ensure!(!self.is_system(id), "{id} is a system namespace");
        let known: BTreeSet<_> = self.config.msp_ids().collect();
        if let Policy::Members(rule) = policy
            && let Some(unknown) = rule.msp_ids().find(|id| !known.contains(id.as_str()))
        {
            bail!("the channel has no organisation {unknown:?}, only {known:?}");
        }
        let mut draft = Draft::default();
        draft.write(META, id.to_owned(), version, policy.encode());
        Ok(draft)
    }

    /// Looks up the versions that `draft` lacks, and endorses it. Fails if a Committer would
    /// certainly reject the transaction, because sending it would use up its id. If `id` is `None`,
    /// a random one is used.
    pub async fn prepare(
        &self,
        draft: Draft,
        id: Option<String>,
        keyring: &Keyring,
    ) -> anyhow::Result<Prepared> {
        let id = id.unwrap_or_else(|| {
            let prefix = keyring.sender().and_then(|it| self.config.id_prefix(it.msp_id()));
            prefix.unwrap_or_default() + &hex::encode(rand::random::<[u8; 32]>())
        });
        ensure!(
            (1..=TX_ID_BYTES_MAX).contains(&id.len()),
            "an id has 1 to {TX_ID_BYTES_MAX} bytes"
        );
        draft.check()?;

        let mut tx = Tx::default();
        let mut policies = PolicySet::new(Arc::new(Checker::new(0)), true);
        let config = Some(self.stored_config.clone());
        policies.apply(&VerifierUpdates { config, ..VerifierUpdates::default() })?;
        for (ns_id, part) in draft.0 {
            let (ns_version, description) = self.load_policy(&ns_id, &mut policies).await?;
            let rows = self.query.rows(&ns_id, &part.unversioned_keys()).await?;
            let current: BTreeMap<_, _> =
                rows.into_iter().map(|row| (row.key, row.version)).collect();
            let namespace = part.complete(ns_id, ns_version, &current);
            tx.endorsements.push(keyring.endorse(&id, &namespace, &policies).with_context(
                || format!("the given keys and identities do not satisfy {description}"),
            )?);
            tx.namespaces.push(namespace);
        }
        let rules = Rules {
            snapshots_reserved: self.config.reserves_snapshots(),
            is_usable_policy: |policy| NamespacePolicy::parse(policy.clone()).is_ok(),
        };
        form::check(&tx, rules).map_err(|status| anyhow!("the transaction would get {status}"))?;
        Ok(Prepared { envelope: self.envelope(&id, tx.encode_to_vec().into(), keyring), id })
    }

    /// Adds a namespace's policy to `policies`. Returns the namespace's `ns_version`, and a
    /// description of the policy for error messages.
    async fn load_policy(
        &self,
        id: &str,
        policies: &mut PolicySet,
    ) -> anyhow::Result<(u64, String)> {
        ensure!(id != CONFIG, "only the orderers write {CONFIG}");
        if self.is_system(id) {
            let name = match id {
                META => "Lifecycle",
                SNAPSHOT => "Snapshot",
                _ => "Checkpoint",
            };
            let description = format!("the channel's {name}Endorsement policy");
            return Ok((self.stored_config.version, description));
        }
        let Row { value, version, .. } = self.policy_row(id).await?.with_context(|| missing(id))?;
        let policy = Policy::decode(value.clone())?;
        ensure!(
            policy.scheme() != "BLS",
            "the policy of {id} asks for a BLS signature, which this command cannot make"
        );
        let items = vec![PolicyItem { namespace: id.into(), policy: value, version }];
        let namespace_policies = Some(NamespacePolicies { policies: items });
        policies.apply(&VerifierUpdates { namespace_policies, ..VerifierUpdates::default() })?;
        Ok((version, format!("the policy of {id}: {} {policy}", policy.scheme())))
    }

    fn envelope(&self, id: &str, data: Bytes, keyring: &Keyring) -> Envelope {
        let channel_id = self.config.channel_id();
        let Some(sender) = keyring.sender() else {
            return envelope::unsigned(HeaderType::Message, channel_id, id, data);
        };
        let header = ChannelHeader {
            channel_id: channel_id.into(),
            tx_id: id.into(),
            timestamp: Some(SystemTime::now().into()),
            ..ChannelHeader::default()
        };
        sender.envelope(header, data)
    }

    /// Sends a transaction and waits for its status. After an error, the transaction may still
    /// commit.
    pub async fn submit(&self, tx: &Prepared) -> anyhow::Result<Outcome> {
        let mut last_error = None;
        let status = async {
            loop {
                sleep(POLL_INTERVAL).await;
                // Keep polling after an error, because the query service may be restarting.
                match self.outcome(&tx.id).await {
                    Ok(Some(outcome)) => return outcome,
                    other => last_error = other.err(),
                }
            }
        };
        let limit = self.query.timeout;
        tokio::select! {
            refusal = self.orderers.broadcast(&tx.id, &tx.envelope) => return Err(refusal),
            outcome = status => return Ok(outcome),
            () = sleep(limit.0) => {}
        }
        let late = format!("{:?} has no status after {limit}, but may still commit", tx.id);
        Err(match last_error {
            Some(cause) => cause.context(late),
            None => anyhow!(late),
        })
    }

    /// Returns the outcome of the transaction `id`, or `None` if it has no final status yet.
    pub async fn outcome(&self, id: &str) -> anyhow::Result<Option<Outcome>> {
        let question = TxStatusQuery { view: None, tx_ids: vec![id.into()] };
        let found = self.query.ask(self.query.client().get_transaction_status(question)).await?;
        Ok(found.statuses.first().and_then(|it| {
            Some(Outcome { height: it.r#ref.as_ref()?.into(), status: Status(it.status) })
        }))
    }

    /// Checks that `outcome` belongs to the transaction that `draft` describes. An id gets only one
    /// status, so without this check the success of another transaction with the same id would be
    /// reported as the draft's.
    pub async fn confirm(
        &self,
        id: &str,
        outcome: Outcome,
        draft: &Draft,
        keyring: &Keyring,
    ) -> anyhow::Result<()> {
        draft.check()?;
        let height = outcome.height;
        match self.orderers.transaction(height, keyring.sender()).await {
            Ok(tx) => ensure!(
                tx.is_some_and(|tx| draft.describes(&tx)),
                "the id {id:?} belongs to another transaction, at {height}, so this one has not \
                 committed; give it an id of its own"
            ),
            // An orderer may serve blocks only to channel members. Fall back to checking that the
            // state holds the draft's writes.
            Err(cause) if outcome.status == Status::COMMITTED && !self.holds(draft).await? => {
                return Err(cause.context(format!(
                    "the id {id:?} has committed at {height}, but its keys now have other values, \
                     and no orderer shows whether that was this transaction"
                )));
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// Returns whether every key that `draft` writes currently has the written value.
    async fn holds(&self, draft: &Draft) -> anyhow::Result<bool> {
        for (ns_id, part) in &draft.0 {
            let writes = part.writes();
            let rows = self.query.rows(ns_id, &Vec::from_iter(writes.keys().cloned())).await?;
            if writes != rows.into_iter().map(|row| (row.key, row.value)).collect() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn policy_row(&self, id: &str) -> anyhow::Result<Option<Row>> {
        check_id(id)?;
        Ok(self.query.rows(META, &[id.to_owned().into()]).await?.pop())
    }

    fn is_system(&self, id: &str) -> bool {
        [META, CONFIG].contains(&id)
            || (self.config.reserves_snapshots() && [SNAPSHOT, CHECKPOINT].contains(&id))
    }
}

fn missing(id: &str) -> String {
    format!("there is no namespace {id}; `namespace create` makes one")
}

struct QueryService {
    endpoint: Endpoint,
    channel: Channel,
    timeout: Interval,
}

impl QueryService {
    fn client(&self) -> QueryServiceClient<Channel> {
        sized!(QueryServiceClient::new(self.channel.clone()))
    }

    async fn ask<T>(
        &self,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> anyhow::Result<T> {
        let late =
            |_| Err(tonic::Status::deadline_exceeded(format!("no answer in {}", self.timeout)));
        let answer = timeout(self.timeout.0, call).await.unwrap_or_else(late);
        let failed = || format!("cannot ask the query service at {}", self.endpoint);
        Ok(answer.with_context(failed)?.into_inner())
    }

    /// Returns the rows for `keys`. Keys that do not exist are omitted.
    async fn rows(&self, ns_id: &str, keys: &[Bytes]) -> anyhow::Result<Vec<Row>> {
        let mut rows = Vec::new();
        for keys in keys.chunks(QUERY_KEYS_MAX) {
            let namespaces = vec![QueryNamespace { ns_id: ns_id.into(), keys: keys.to_vec() }];
            let found = self.ask(self.client().get_rows(Query { view: None, namespaces })).await?;
            rows.extend(found.namespaces.into_iter().flat_map(|namespace| namespace.rows));
        }
        Ok(rows)
    }
}
