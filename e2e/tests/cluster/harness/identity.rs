//! Checks where a chain's keys are, and what they prove.

use super::{Ledger, Namespace, holds, name, until};

impl Namespace {
    /// Checks that no pod refers to the whole identity of `chain`, and that its ordering pods and its
    /// sidecar each hold exactly their own keys, under whatever name.
    pub(crate) async fn keys_are_split(&self, chain: &str) {
        let whole = format!("{chain}-identity");
        let pods = self.list("pods", "").await;
        for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            assert!(!pod["spec"].to_string().contains(&whole), "{} mounts it", name(pod));
        }
        // Each file's last full line belongs to its newest key, and to no other.
        let identity = self.secret(&whole).await;
        let keys = identity.iter().filter(|(file, _)| file.ends_with(".key"));
        let search = keys.map(|(file, text)| {
            let newest = text.lines().rfind(|line| line.len() == 64).unwrap();
            format!("! grep -qF -e '{newest}' /etc/selvage/*/* 2>/dev/null || printf '{file} '\n")
        });
        let search: String = search.collect();
        let holders = [
            ("subchain", "ordering", "checkpoint.key cluster.key endorser.key orderer.key"),
            ("committer", "sidecar", "outcome.key"),
        ];
        for (kind, component, expected) in holders {
            let labels =
                format!("selvage.dev/{kind}={chain},app.kubernetes.io/component={component}");
            let pods = self.list("pods", &labels).await;
            assert!(!pods.is_empty());
            for pod in &pods {
                until(&format!("the keys of {}", name(pod)), async || {
                    let exec = format!("exec {} -- sh -c", name(pod));
                    let found = self.try_kubectl(&exec, &[&search]).await?;
                    assert!(found.split_whitespace().all(|it| expected.contains(it)), "{found}");
                    holds(found == expected, found)
                })
                .await;
            }
        }
    }

    /// Runs a script in the first ordering pod of `chain`, whose commands call that pod with the
    /// generated API key. Returns all that it prints.
    pub(crate) async fn script(&self, chain: &str, script: &str) -> Result<String, String> {
        let key = Ledger::of(self, chain).await.key;
        let script = format!(
            "export SELVAGE_CHAIN={chain} SELVAGE_API_KEY={key} GENESIS=/etc/selvage/identity/genesis.block
             cd /tmp; ({script}) >output 2>&1 && cat output || {{ cat output >&2; exit 1; }}"
        );
        self.try_kubectl(&format!("exec {chain}-ordering-0 -- sh -c"), &[&script]).await
    }

    /// Checks that a receipt proves offline that the event `id` has committed, and that the whole
    /// chain passes an audit from the same block 0.
    pub(crate) async fn proves(&self, chain: &str, id: &str) {
        let prove = format!(
            "selvage proof get {id} >receipt && \
             selvage proof verify receipt --genesis $GENESIS --require committed"
        );
        until("a receipt of the outcome", async || self.script(chain, &prove).await).await;
        self.script(chain, "selvage audit --genesis $GENESIS").await.unwrap();
    }
}
