//! A chain's identity, and the two facts recorded beside it.
//!
//! They are annotations on the identity's Secret, so they outlive the SubChain and its volumes,
//! and go wherever a backup of the identity goes.

use kube::ResourceExt;
use selvage_identity::{ChainIdentity, file};
use selvage_telemetry::Causes;
use serde_json::json;

use super::{GRPC, ORDERING};
use crate::{
    api::{Reference, SubChainSpec},
    cluster::Kind,
    error::{Error, Problem},
    pass::Pass,
    secrets::{Secret, digest},
};

const SUFFIX: &str = "identity";
/// The replica that founded the chain, in hex. It is written before that replica is told to.
const FOUNDER: &str = "selvage.dev/founder";
/// How many pods may be members. It rises before a pod can join, and falls after one has left.
const PODS: &str = "selvage.dev/pods";
/// The schema's limit on `replicas`.
pub(super) const PODS_MAX: u32 = 9;

pub(super) struct Identity {
    secret: Secret,
    pub(super) cluster_key: [u8; 32],
}

/// The Secret that holds the identity of the SubChain `name`.
pub(crate) fn secret_name(name: &str, spec: &SubChainSpec) -> String {
    secret_name_of(name, spec.identity_secret_ref.as_ref())
}

pub(super) fn secret_name_of(name: &str, own: Option<&Reference>) -> String {
    own.map_or_else(|| format!("{name}-{SUFFIX}"), |own| own.name.clone())
}

impl Identity {
    /// Reads the identity, which is generated for a chain that has never had one.
    pub(super) async fn resolve(pass: &Pass<'_>, spec: &SubChainSpec) -> Result<Self, Error> {
        let name = secret_name(&pass.owner.name, spec);
        let invalid = |error: selvage_identity::Error| {
            let message = format!("Secret {name:?} holds no usable identity: {}", Causes(&error));
            Problem::new("InvalidIdentity", message)
        };
        let generate = || {
            if let Some(claim) = pass.claims(ORDERING).first() {
                let message = format!(
                    "claim {} holds a chain whose Secret {name:?} is missing; restore that Secret, \
                     or delete the SubChain and its claims to start a new chain",
                    claim.object.name_any()
                );
                return Err(Problem::new("IdentityLost", message));
            }
            let endpoint = format!("{}:{}", pass.owner.host(ORDERING), GRPC.number);
            Ok(ChainIdentity::generate(&pass.owner.name, &endpoint, &[])
                .map_err(invalid)?
                .to_files())
        };
        let secret = match spec.identity_secret_ref {
            Some(_) => pass.require("identitySecretRef", &name, &[]).await?,
            None if spec.restore.is_some() => pass.require("restore", &name, &[]).await?,
            None => pass.generated((SUFFIX, ORDERING), spec.storage.when_deleted, generate).await?,
        };
        let cluster_key =
            ChainIdentity::from_files(&secret.files()).map_err(invalid)?.cluster_key();
        Ok(Self { secret, cluster_key })
    }

    pub(super) fn name(&self) -> String {
        self.secret.0.name_any()
    }

    /// Changes with the files that pods read, and not with a restore of the same ones.
    pub(super) fn version(&self) -> String {
        let mut files = self.secret.files();
        let read = [file::GENESIS, file::ORDERER_CERTIFICATE, file::ENDORSER_KEY, file::NAMESPACE];
        digest(read.map(|name| files.remove(name).unwrap_or_default()).concat())
    }

    /// A record that cannot be read names no replica, and so still forbids a second founding.
    pub(super) fn founder(&self) -> Option<u64> {
        self.secret.annotation(FOUNDER).map(|id| u64::from_str_radix(id, 16).unwrap_or(0))
    }

    pub(super) fn pods(&self) -> u32 {
        self.secret.annotation(PODS).and_then(|count| count.parse().ok()).unwrap_or(0).min(PODS_MAX)
    }

    pub(super) async fn record_founder(&mut self, pass: &Pass<'_>, id: u64) -> Result<(), Error> {
        self.record(pass, FOUNDER, format!("{id:016x}")).await
    }

    pub(super) async fn record_pods(&mut self, pass: &Pass<'_>, count: u32) -> Result<(), Error> {
        self.record(pass, PODS, count.to_string()).await
    }

    async fn record(&mut self, pass: &Pass<'_>, key: &str, value: String) -> Result<(), Error> {
        if self.secret.annotation(key) != Some(&value) {
            let changes = json!({"metadata": {"annotations": {key: value}}});
            self.secret = Secret(pass.objects.amend(Kind::Secret, &self.secret.0, changes).await?);
        }
        Ok(())
    }
}
