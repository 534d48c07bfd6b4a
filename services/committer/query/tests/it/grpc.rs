//! The gRPC API: rows, statuses, views, and which client certificates are trusted.

use std::{fs, path::Path};

use selvage_config::{Interval, TlsMode};
use selvage_identity::{Authority, Organization, Validity};
use selvage_proto::committerpb::{
    IsoLevel, Query, QueryNamespace, TxStatusQuery, View, ViewParameters,
};
use selvage_testkit::{Postgres, eventually};
use tonic::Code;

use super::*;

on_both_stores!(
    seeded;
    answers_follow_the_request_and_omit_what_is_absent,
    bad_requests_are_refused_by_kind,
    a_view_sees_the_state_at_its_first_read,
    views_of_one_kind_share_a_young_snapshot_up_to_a_limit,
    views_are_limited_in_number_and_expire,
    a_missing_namespace_harms_no_view,
);

const HOUR: Interval = Interval::seconds(3600);

struct Client {
    inner: QueryServiceClient<Channel>,
    _service: Running,
}

impl Client {
    async fn start(store: &Store, adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config { max_view_timeout: HOUR, ..Config::default() };
        adjust(&mut config);
        let service = Running::start(config, store).await;
        Self { inner: service.client(&Tls::default()), _service: service }
    }

    /// Returns each namespace's rows, as `key=value@version`.
    async fn rows(
        &self,
        view: Option<&View>,
        asked: &[(&str, &[&str])],
    ) -> Result<Vec<Vec<String>>, Code> {
        let namespaces = asked.iter().map(|(id, keys)| QueryNamespace {
            ns_id: id.to_string(),
            keys: keys.iter().map(|key| key.to_string().into()).collect(),
        });
        let query = Query { view: view.cloned(), namespaces: namespaces.collect() };
        let answer = self.inner.clone().get_rows(query).await.map_err(|error| error.code())?;
        let answer = answer.into_inner().namespaces;
        assert!(answer.iter().map(|rows| rows.ns_id.as_str()).eq(asked.iter().map(|(id, _)| *id)));
        let show = |row: &selvage_state::Row| {
            format!("{}={}@{}", row.key.escape_ascii(), row.value.escape_ascii(), row.version)
        };
        Ok(answer.iter().map(|namespace| namespace.rows.iter().map(show).collect()).collect())
    }

    async fn k(&self, view: &View) -> Result<String, Code> {
        Ok(self.rows(Some(view), &[("a", &["k"])]).await?.concat().concat())
    }

    async fn begin(&self, level: IsoLevel, timeout_milliseconds: u64) -> Result<View, Code> {
        let parameters =
            ViewParameters { iso_level: level.into(), non_deferrable: false, timeout_milliseconds };
        let view = self.inner.clone().begin_view(parameters).await;
        view.map(tonic::Response::into_inner).map_err(|error| error.code())
    }

    async fn view(&self) -> View {
        self.begin(IsoLevel::Unspecified, 0).await.unwrap()
    }

    async fn end(&self, view: &View) -> Result<(), Code> {
        self.inner.clone().end_view(view.clone()).await.map(drop).map_err(|error| error.code())
    }
}

fn ids(ids: &[&str]) -> TxStatusQuery {
    TxStatusQuery { view: None, tx_ids: ids.iter().map(|id| id.to_string()).collect() }
}

async fn answers_follow_the_request_and_omit_what_is_absent(store: Store) {
    let mut client = Client::start(&store, |_| {}).await;
    write(&store, "a", b"empty", b"").await;
    let asked: [(&str, &[&str]); 3] =
        [("a", &["k", "absent", "empty", "k"]), ("_meta", &["a"]), ("a", &["absent"])];
    let expected = [vec!["k=first@0", "empty=@0", "k=first@0"], vec!["a=policy@3"], vec![]];
    assert_eq!(client.rows(None, &asked).await.unwrap(), expected);

    let answer = client.inner.get_transaction_status(ids(&["tx", "absent", "tx"])).await.unwrap();
    assert_eq!(
        answer.into_inner().statuses,
        vec![Status::MVCC_CONFLICT.of(HEIGHT.tx_ref("tx")); 2]
    );

    let policies = client.inner.get_namespace_policies(()).await.unwrap().into_inner().policies;
    assert_eq!((policies.len(), &*policies[0].namespace, policies[0].version), (1, "a", 3));
    for envelope in ["one", "two"] {
        write(&store, "_config", b"_config", envelope.as_bytes()).await;
    }
    let config = client.inner.get_config_transaction(()).await.unwrap().into_inner();
    assert_eq!((config.envelope, config.version), ("two".into(), 1));
}

async fn bad_requests_are_refused_by_kind(store: Store) {
    let mut client = Client::start(&store, |config| config.max_request_keys = 3).await;
    let invalid: [&[(&str, &[&str])]; 4] =
        [&[], &[("A!", &["k"])], &[("a", &[])], &[("a", &["1", "2"]), ("_meta", &["3", "4"])]];
    for asked in invalid {
        assert_eq!(client.rows(None, asked).await, Err(Code::InvalidArgument), "{asked:?}");
    }
    client.rows(None, &[("a", &["1", "2"]), ("_meta", &["3"])]).await.unwrap();
    assert_eq!(client.rows(None, &[("nowhere", &["k"])]).await, Err(Code::Internal));
    for asked in [ids(&[]), ids(&["1", "2", "3", "4"])] {
        let error = client.inner.get_transaction_status(asked).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
    }
    let unknown = View { id: "unknown".into() };
    assert_eq!(client.k(&unknown).await, Err(Code::FailedPrecondition));
    assert_eq!(client.end(&unknown).await, Err(Code::FailedPrecondition));
}

async fn a_view_sees_the_state_at_its_first_read(store: Store) {
    let client =
        Client::start(&store, |config| config.view_aggregation_window = Interval::millis(0)).await;
    let (view, later) = (client.view().await, client.view().await);
    let loose = client.begin(IsoLevel::ReadCommitted, 0).await.unwrap();
    write(&store, "a", b"k", b"second").await;
    assert_eq!(client.k(&view).await.unwrap(), "k=second@1");
    assert_eq!(client.k(&loose).await.unwrap(), "k=second@1");

    write(&store, "a", b"k", b"third").await;
    assert_eq!(client.k(&view).await.unwrap(), "k=second@1");
    assert_eq!(client.k(&loose).await.unwrap(), "k=third@2");
    assert_eq!(client.k(&later).await.unwrap(), "k=third@2");

    client.end(&view).await.unwrap();
    assert_eq!(client.k(&view).await, Err(Code::FailedPrecondition));
    assert_eq!(client.end(&view).await, Err(Code::FailedPrecondition));
}

async fn views_of_one_kind_share_a_young_snapshot_up_to_a_limit(store: Store) {
    let client = Client::start(&store, |config| {
        config.view_aggregation_window = HOUR;
        config.max_aggregated_views = 2;
    })
    .await;
    let first = client.view().await;
    assert_eq!(client.k(&first).await.unwrap(), "k=first@0");
    write(&store, "a", b"k", b"second").await;

    let other_kind = client.begin(IsoLevel::RepeatableRead, 0).await.unwrap();
    assert_eq!(client.k(&other_kind).await.unwrap(), "k=second@1");
    let sharer = client.view().await;
    assert_eq!(client.k(&sharer).await.unwrap(), "k=first@0");
    assert_eq!(client.k(&client.view().await).await.unwrap(), "k=second@1");

    client.end(&first).await.unwrap();
    assert_eq!(client.k(&sharer).await.unwrap(), "k=first@0");
}

async fn views_are_limited_in_number_and_expire(store: Store) {
    let client = Client::start(&store, |config| config.max_active_views = 1).await;
    let view = client.view().await;
    assert_eq!(client.begin(IsoLevel::Serializable, 0).await, Err(Code::ResourceExhausted));
    client.end(&view).await.unwrap();

    let brief = client.begin(IsoLevel::Serializable, 1).await.unwrap();
    eventually("room for a view", async || client.begin(IsoLevel::Serializable, 0).await.ok())
        .await;
    assert_eq!(client.k(&brief).await, Err(Code::FailedPrecondition));

    let capped =
        Client::start(&store, |config| config.max_view_timeout = Interval::millis(1)).await;
    let view = capped.begin(IsoLevel::Serializable, u64::MAX).await.unwrap();
    let error = eventually("the view to expire", async || capped.k(&view).await.err()).await;
    assert_eq!(error, Code::FailedPrecondition);
}

async fn a_missing_namespace_harms_no_view(store: Store) {
    let client = Client::start(&store, |config| config.view_aggregation_window = HOUR).await;
    let (careless, sharer) = (client.view().await, client.view().await);
    assert_eq!(client.rows(Some(&careless), &[("nowhere", &["k"])]).await, Err(Code::Internal));
    assert_eq!(client.k(&sharer).await.unwrap(), "k=first@0");
    assert_eq!(client.k(&careless).await.unwrap(), "k=first@0");
}

#[tokio::test]
async fn a_view_that_expires_in_mid_query_gives_an_error_and_spares_the_others() {
    let url = Postgres::shared().database().await;
    let store = seeded(Database::postgres(&url)).await;
    let client = Client::start(&store, |config| config.view_aggregation_window = HOUR).await;
    let sharer = client.view().await;
    client.rows(Some(&sharer), &[("_meta", &["a"])]).await.unwrap();

    let blocker = Postgres::connect(&url).await;
    blocker.batch_execute("BEGIN; LOCK TABLE ns_a").await.unwrap();
    let brief = client.begin(IsoLevel::Serializable, 200).await.unwrap();
    assert_eq!(within("the error", client.k(&brief)).await, Err(Code::FailedPrecondition));
    blocker.batch_execute("COMMIT").await.unwrap();
    assert_eq!(client.k(&sharer).await.unwrap(), "k=first@0");
}

/// Returns mutual TLS settings that present a certificate from `issuer` and trust `trusted`.
fn mutual_tls(directory: &Path, name: &str, issuer: &Authority, trusted: &Authority) -> Tls {
    let credential = issuer.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let file = |extension, pem: &str| {
        let path = directory.join(name).with_extension(extension);
        fs::write(&path, pem).unwrap();
        path
    };
    Tls {
        mode: TlsMode::Mtls,
        cert_path: Some(file("crt", &credential.certificate_pem)),
        key_path: Some(file("key", &credential.key_pem)),
        ca_cert_paths: vec![file("ca", trusted.certificate_pem())],
        ..Tls::default()
    }
}

#[tokio::test]
async fn clients_of_the_organizations_in_the_latest_config_are_trusted() {
    let directory = tempfile::tempdir().unwrap();
    let store = seeded(Database::embedded(directory.path().join("state"))).await;
    let own = Authority::new("operator", Validity::unlimited());
    let mut config = Config { tls_refresh_interval: Interval::millis(1), ..Config::default() };
    config.server.tls = mutual_tls(directory.path(), "server", &own, &own);
    let service = Running::start(config, &store).await;
    let admitted = async |organization: &Organization| {
        let tls = mutual_tls(directory.path(), &organization.msp_id, &organization.authority, &own);
        service.client(&tls).get_config_transaction(()).await.ok()
    };

    let mut channel = selvage_identity::Channel::new("test", 1, &["127.0.0.1:1"]);
    let (founder, successor) = (channel.organizations[0].clone(), Organization::new("Org2"));
    write(&store, "_config", b"_config", &channel.config_entry()).await;
    eventually("the founder to be trusted", async || admitted(&founder).await).await;
    assert!(admitted(&successor).await.is_none());

    let update = channel.update(|channel| channel.organizations = vec![successor.clone()]);
    write(&store, "_config", b"_config", &update).await;
    eventually("the successor to be trusted", async || admitted(&successor).await).await;
    assert!(admitted(&founder).await.is_none());
}
