//! A workload with known statuses, which uses the client behind `selvage namespace` and
//! `selvage tx`.

use futures_util::future::try_join_all;
use selvage_config::{Endpoint, Interval, Tls};
use selvage_ledger::Status;
use selvage_testkit::{PATIENCE, eventually};
use selvage_tx::{Draft, ExpectedVersion, Keyring, Network, Policy, Settings};

const NAMESPACE: &str = "assets";

pub(super) struct Client {
    pub(super) network: Network,
    keyring: Keyring,
}

impl Client {
    /// Finds the orderers in the channel config, and creates a namespace under `rule`.
    pub(super) async fn start(
        query: Endpoint,
        orderer_tls: Tls,
        keyring: Keyring,
        rule: &str,
    ) -> Self {
        let (query_tls, orderers, timeout) = (Tls::default(), Vec::new(), Interval(PATIENCE));
        let settings = Settings { query, query_tls, orderers, orderer_tls, timeout };
        let network =
            eventually("block 0", async || Network::connect(settings.clone()).await.ok()).await;
        let policy = Policy::Members(rule.parse().unwrap());
        let creation = network.creation(NAMESPACE, &policy).await.unwrap();
        let this = Self { network, keyring };
        assert_eq!(this.send(vec![creation]).await, [Status::COMMITTED]);
        let listed = this.network.namespaces().await.unwrap();
        assert_eq!((&*listed[0].id, &listed[0].policy), (NAMESPACE, &policy));
        this
    }

    /// Sends ten transactions that all rewrite the same version of a key, and asserts that only the
    /// first in chain order commits.
    pub(super) async fn race(&self) {
        let mut draft = Draft::default();
        draft.write(NAMESPACE, "key", ExpectedVersion::Current, "value");
        let mut expected = [Status::MVCC_CONFLICT; 10];
        expected[0] = Status::COMMITTED;
        assert_eq!(self.send(vec![draft; expected.len()]).await, expected);
    }

    /// Prepares all transactions before it sends any, and returns their statuses in chain order.
    async fn send(&self, drafts: Vec<Draft>) -> Vec<Status> {
        let prepare = |draft| self.network.prepare(draft, None, &self.keyring);
        let txs = try_join_all(drafts.into_iter().map(prepare)).await.unwrap();
        let mut outcomes =
            try_join_all(txs.iter().map(|tx| self.network.submit(tx))).await.unwrap();
        outcomes.sort_by_key(|outcome| outcome.height);
        outcomes.iter().map(|outcome| outcome.status).collect()
    }
}
