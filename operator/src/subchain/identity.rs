//! Reads, generates and updates a chain's identity, and gives its pods their parts of it.
//!
//! The chain's founder, its number of pods and the rotations that have begun are annotations on the
//! identity Secret. They therefore outlive the SubChain and its volumes, and are part of any backup
//! of the identity.

use k8s_openapi::{api::core::v1, jiff::Timestamp};
use kube::ResourceExt;
use selvage_identity::{ChainIdentity, ClusterKey, file};
use selvage_telemetry::Causes;
use serde_json::{Value, json};

use super::changes::{Rotations, fit_for_restore};
use crate::{
    api::{Reference, SubChainSpec},
    context::Context,
    error::{Problem, Result},
    identity_part::PUBLIC,
    kind::Kind,
    names::{ORDERING, ORDERING_KEYS, ORDERING_PORT, PUBLIC_KEYS},
    secret_data::{Files, Secret, digest, encode},
};

const SUFFIX: &str = "identity";
/// The annotation with the ID, in hex, of the replica that founded the chain. It is written before
/// that replica is told to found it.
const FOUNDER: &str = "selvage.dev/founder";
/// The annotation with the number of pods that may be Raft members. It is raised before a pod can
/// join, and lowered after a pod has left.
const PODS: &str = "selvage.dev/pods";
/// The annotation with the numbers in `spec.rotation` for which a key has been made. It is written
/// together with that key, so each number gives exactly one.
const ROTATIONS: &str = "selvage.dev/rotations";
/// The annotation with the time at which the operator last added a key.
const KEYS_ADDED_AT: &str = "selvage.dev/keys-added-at";
/// The largest `replicas` that the CRD allows.
pub(super) const PODS_MAX: u32 = 9;

/// A chain's identity Secret, and the keys in it.
pub(super) struct Identity {
    secret: Secret,
    pub(super) keys: ChainIdentity,
    /// The cluster keys that the ordering pods have been given, oldest first. One of them
    /// authenticates calls to the admin service.
    pub(super) cluster_keys: Vec<ClusterKey>,
    /// Why the ordering pods keep keys that the Secret lacks, if they do.
    pub(super) outdated: Option<Problem>,
}

/// Returns the name of the identity Secret of the SubChain `name`, whose `identitySecretRef` is
/// `own`.
pub(crate) fn secret_name(name: &str, own: &Option<Reference>) -> String {
    own.as_ref().map_or_else(|| format!("{name}-{SUFFIX}"), |own| own.name.clone())
}

impl Identity {
    /// Reads the identity Secret, and publishes its parts. It generates one only for a chain that
    /// has never had an identity.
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
        let keys = ChainIdentity::from_files(&secret.files()).map_err(invalid)?;
        let mut identity = Self { secret, keys, cluster_keys: Vec::new(), outdated: None };
        identity.publish(ctx).await?;
        if spec.restore.is_some()
            && identity.outdated.is_none()
            && let Some(keys) = fit_for_restore(&identity.keys)
        {
            let rotations = identity.rotations();
            identity.store(ctx, keys, &rotations).await?;
        }
        Ok(identity)
    }

    /// Copies the stored identity's parts to the Secrets that pods mount.
    async fn publish(&mut self, ctx: &Context<'_>) -> Result<()> {
        let source = (&*self.name(), &self.keys.to_files());
        let part = ctx.publish_part((ORDERING_KEYS, ORDERING), source, &file::ORDERING).await?;
        let kept = part.outdated.as_ref().and_then(|_| ChainIdentity::from_files(&part.files).ok());
        self.cluster_keys = kept.as_ref().unwrap_or(&self.keys).cluster_keys().to_vec();
        self.outdated = part.outdated;
        if self.outdated.is_none() {
            ctx.publish_part((PUBLIC_KEYS, ORDERING), source, &PUBLIC).await?;
        }
        Ok(())
    }

    /// Replaces the keys and the record of rotations in one write, which fails if the Secret has
    /// changed since it was read. Only then do the pods get their parts.
    pub(super) async fn store(
        &mut self,
        ctx: &Context<'_>,
        keys: ChainIdentity,
        rotations: &Rotations,
    ) -> Result<()> {
        let (old, new) = (self.keys.to_files(), keys.to_files());
        if old == new && self.rotations() == *rotations {
            return Ok(());
        }
        let mut annotations = json!({ ROTATIONS: json!(rotations).to_string() });
        let grown = grown_keys(&old, &new);
        if !grown.is_empty() {
            let now = Timestamp::try_from(ctx.now).expect("the year is below 10000");
            annotations[KEYS_ADDED_AT] = format!("{now:.0}").into();
        }
        let mut data = json!(encode(&new));
        for removed in old.keys().filter(|name| !new.contains_key(*name)) {
            data[removed] = Value::Null;
        }
        let changes = json!({"metadata": {"annotations": annotations}, "data": data});
        self.secret = Secret(ctx.objects.merge_json(Kind::Secret, &self.secret.0, changes).await?);
        self.keys = keys;
        if !grown.is_empty() {
            let (files, name) = (grown.join(", "), self.name());
            let note = format!("added keys to {files} in the Secret {name}; back it up again");
            ctx.event("KeysAdded", &note).await;
        }
        self.publish(ctx).await
    }

    pub(super) fn name(&self) -> String {
        self.secret.0.name_any()
    }

    /// Returns a hash of the entries that pods read only when they start. They reread their keys
    /// while they run. The hash omits the Secret's UID, so restoring the same identity restarts no
    /// pod.
    pub(super) fn version(&self) -> String {
        digest([file::GENESIS, file::NAMESPACE].map(|name| self.secret.bytes(name)).concat())
    }

    /// Returns the recorded rotations. A malformed annotation counts as none, which at worst
    /// replaces a key once more.
    pub(super) fn rotations(&self) -> Rotations {
        serde_json::from_str(self.secret.annotation(ROTATIONS).unwrap_or("")).unwrap_or_default()
    }

    pub(super) fn keys_added_at(&self) -> Option<Timestamp> {
        self.secret.annotation(KEYS_ADDED_AT)?.parse().ok()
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

/// Returns the files that have gained a private key.
fn grown_keys<'a>(old: &Files, new: &'a Files) -> Vec<&'a str> {
    let has_grown = |name: &&String| new[*name].len() > old.get(*name).map_or(0, Vec::len);
    new.keys().filter(|name| name.ends_with(".key")).filter(has_grown).map(String::as_str).collect()
}
