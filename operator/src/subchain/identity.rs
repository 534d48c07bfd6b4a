//! Reads or generates a chain's identity, and records the chain's founder and number of pods.
//!
//! Those two facts are annotations on the identity Secret. They therefore outlive the SubChain and
//! its volumes, and are part of any backup of the identity.

use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use selvage_identity::{ChainIdentity, file};
use selvage_telemetry::Causes;

use crate::{
    api::{Reference, SubChainSpec},
    context::Context,
    error::{Problem, Result},
    names::{ORDERING, ORDERING_PORT},
    secret_data::{Secret, digest},
};

const SUFFIX: &str = "identity";
/// The annotation with the ID, in hex, of the replica that founded the chain. It is written before
/// that replica is told to found it.
const FOUNDER: &str = "selvage.dev/founder";
/// The annotation with the number of pods that may be Raft members. It is raised before a pod can
/// join, and lowered after a pod has left.
const PODS: &str = "selvage.dev/pods";
/// The largest `replicas` that the CRD allows.
pub(super) const PODS_MAX: u32 = 9;

/// A chain's identity Secret, and the key from it that authenticates calls to the admin service.
pub(super) struct Identity {
    secret: Secret,
    pub(super) cluster_key: [u8; 32],
}

/// Returns the name of the identity Secret of the SubChain `name`, whose `identitySecretRef` is
/// `own`.
pub(crate) fn secret_name(name: &str, own: &Option<Reference>) -> String {
    own.as_ref().map_or_else(|| format!("{name}-{SUFFIX}"), |own| own.name.clone())
}

impl Identity {
    /// Reads the identity Secret. It generates one only for a chain that has never had an identity.
    pub(super) async fn resolve(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<Self> {
        let name = secret_name(&ctx.owner.name, &spec.identity_secret_ref);
        let invalid = |error: selvage_identity::Error| {
            let message = format!("Secret {name:?} holds no usable identity: {}", Causes(&error));
            Problem::new("InvalidIdentity", message)
        };
        let generate = || {
            if let Some(claim) = ctx.claims(ORDERING).first() {
                let message = format!(
                    "claim {} holds a chain whose Secret {name:?} is missing; restore that Secret, \
                     or delete the SubChain and its claims to start a new chain",
                    claim.object.name_any()
                );
                return Err(Problem::new("IdentityLost", message));
            }
            let endpoint = format!("{}:{}", ctx.owner.host(ORDERING), ORDERING_PORT.number);
            let identity = ChainIdentity::generate(&ctx.owner.name, &endpoint, &[]);
            Ok(identity.map_err(invalid)?.to_files())
        };
        let secret = match spec.identity_secret_ref {
            Some(_) => ctx.require("identitySecretRef", &name, &[]).await?,
            None if spec.restore.is_some() => ctx.require("restore", &name, &[]).await?,
            None => ctx.generated((SUFFIX, ORDERING), spec.storage.when_deleted, generate).await?,
        };
        let cluster_key =
            ChainIdentity::from_files(&secret.files()).map_err(invalid)?.cluster_key();
        Ok(Self { secret, cluster_key })
    }

    pub(super) fn name(&self) -> String {
        self.secret.0.name_any()
    }

    /// Returns a hash of the entries that pods read. It omits the Secret's UID, so restoring the
    /// same identity restarts no pod.
    pub(super) fn version(&self) -> String {
        let mut files = self.secret.files();
        let read = [file::GENESIS, file::ORDERER_CERTIFICATE, file::ENDORSER_KEY, file::NAMESPACE];
        digest(read.map(|name| files.remove(name).unwrap_or_default()).concat())
    }

    /// Returns the ID of the recorded founder. A malformed annotation gives 0, which matches no
    /// replica, so it still prevents founding the chain again.
    pub(super) fn founder(&self) -> Option<u64> {
        self.secret.annotation(FOUNDER).map(|id| u64::from_str_radix(id, 16).unwrap_or(0))
    }

    /// Returns the recorded number of pods that may be Raft members.
    pub(super) fn pods(&self) -> u32 {
        self.secret.annotation(PODS).and_then(|count| count.parse().ok()).unwrap_or(0).min(PODS_MAX)
    }

    pub(super) async fn record_founder(&mut self, ctx: &Context<'_>, id: u64) -> Result<()> {
        self.record(ctx, FOUNDER, format!("{id:016x}")).await
    }

    pub(super) async fn record_pods(&mut self, ctx: &Context<'_>, count: u32) -> Result<()> {
        self.record(ctx, PODS, count.to_string()).await
    }

    async fn record(&mut self, ctx: &Context<'_>, key: &str, value: String) -> Result<()> {
        if self.secret.annotation(key) != Some(&value) {
            let mut changes = v1::Secret::default();
            changes.annotations_mut().insert(key.into(), value);
            self.secret = Secret(ctx.objects.merge(&self.secret.0, changes).await?);
        }
        Ok(())
    }
}
