//! Finds the PersistentVolumeClaims of a StatefulSet's pods, and expands them while the pods run.
//!
//! A StatefulSet's claim template is immutable. So the operator first expands the claims, then
//! deletes the StatefulSet while orphaning its pods, and then creates it again with the new size.
//! Each step depends only on the state of the cluster, so the operator can crash between any two.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::Value;

use crate::{
    api::CANNOT_EXPAND,
    context::Context,
    error::{Error, Problem, Result},
    k8s::{k8s, meta::ObjectMeta, v1},
    kind::Kind,
    manifest::storage_request,
    object::{Manifest, Object},
    observed::Claim,
    owner::{COMPONENT, MANAGED_BY, OPERATOR},
    quantity::Size,
};

/// The JSON pointer to the size in a StatefulSet's claim template.
const SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";

const MEBIBYTE: u128 = 1 << 20;

/// Expands the claims of the StatefulSet in `manifest`. If the existing StatefulSet has to stay,
/// this puts its immutable size into `manifest`, so that the rest can still be applied.
pub(crate) async fn grow(ctx: &mut Context<'_>, manifest: &mut Manifest) -> Result<()> {
    let size =
        manifest.body.pointer(SIZE).cloned().expect("every StatefulSet has a claim template");
    let grown = grow_claims(ctx, manifest, &size).await?;
    let Some(set) = ctx.objects.cached(Kind::StatefulSet, &manifest.name) else { return Ok(()) };
    if set.metadata.deletion_timestamp.is_some() {
        return Err(Error::Stale);
    }
    let current = set.data.pointer(SIZE).cloned().unwrap_or_default();
    if grown && Size::of(&current) != Size::of(&size) {
        ctx.objects.delete(Kind::StatefulSet, &set, DeleteParams::orphan()).await?;
        return Err(Error::Stale);
    }
    if let Some(slot) = manifest.body.pointer_mut(SIZE) {
        *slot = current;
    }
    Ok(())
}

/// Returns the UID of each pod's claim, by the pod's name.
///
/// A claim that a user has created from a snapshot lacks the operator's labels, so the cache does
/// not contain it. This function finds such claims and labels them.
pub(crate) async fn claim_uids(
    ctx: &Context<'_>,
    component: &str,
) -> Result<BTreeMap<String, String>> {
    let entry = |claim: &DynamicObject| {
        Some((claim.name_any().strip_prefix("data-")?.to_owned(), claim.uid()?))
    };
    let mut uids: BTreeMap<_, _> =
        ctx.claims(component).iter().filter_map(|claim| entry(&claim.object)).collect();
    let pods = ctx.pods(component);
    let lacks_uid = |name: &String| !uids.contains_key(name);
    let unknown: Vec<_> = pods.into_iter().map(|pod| pod.name).filter(lacks_uid).collect();
    if unknown.is_empty() {
        return Ok(uids);
    }
    for claim in
        ctx.objects.list(Kind::PersistentVolumeClaim, &format!("{MANAGED_BY}!={OPERATOR}")).await?
    {
        if let Some((pod, uid)) = entry(&claim).filter(|(pod, _)| unknown.contains(pod)) {
            let metadata = k8s!(ObjectMeta { labels: ctx.owner.labels(component) });
            ctx.objects.merge(&claim, k8s!(v1::PersistentVolumeClaim { metadata })).await?;
            uids.insert(pod, uid);
        }
    }
    Ok(uids)
}

/// Requests `size` for every claim that is in use. Returns false if the API server refuses that.
async fn grow_claims(ctx: &mut Context<'_>, set: &Manifest, size: &Value) -> Result<bool> {
    let component =
        set.body["metadata"]["labels"][COMPONENT].as_str().expect("children have labels");
    let (desired, shown) = (Size::of(size), size.as_str().expect("a size is a string"));
    let replicas = set.body["spec"]["replicas"].as_u64();
    for claim in ctx.claims(component) {
        let name = claim.object.name_any();
        let ordinal = name.rsplit('-').next().and_then(|ordinal| ordinal.parse().ok());
        // A claim cannot be resized until it is bound. Its binding triggers another reconciliation.
        let Some(capacity) = claim.capacity.filter(|_| ordinal < replicas) else { continue };
        if let Some(refusal) = &claim.refusal {
            // Kubernetes allows lowering a refused request, but only to a size above the volume's
            // capacity.
            let least = Size(capacity.0 + MEBIBYTE).max(desired.unwrap_or(capacity));
            if claim.requested > Some(least) {
                resize(ctx, &claim, &least.0.to_string()).await?;
            } else if Some(capacity) < desired && claim.requested >= desired {
                let message = format!(
                    "the storage driver cannot give claim {name} {shown}; set a smaller size, or \
                     revert it ({refusal})"
                );
                ctx.volumes = Some(Problem::new(CANNOT_EXPAND, message));
                continue;
            }
        }
        if Some(capacity) >= desired {
            continue;
        }
        if claim.requested < desired {
            match resize(ctx, &claim, shown).await {
                Ok(_) => {
                    ctx.event("GrowingVolume", &format!("requested {shown} for claim {name}")).await
                }
                Err(Error::Request { code: Some(403 | 422), cause, .. }) => {
                    let message = format!(
                        "claim {name} cannot grow to {shown}; set allowVolumeExpansion on its \
                         StorageClass, or revert the size ({cause})"
                    );
                    ctx.volumes = Some(Problem::new(CANNOT_EXPAND, message));
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        let message = format!("claim {name} is waiting for its storage driver to give it {shown}");
        ctx.volumes.get_or_insert(Problem::new("Expanding", message));
    }
    Ok(true)
}

/// Sets the size that a claim requests.
async fn resize(ctx: &Context<'_>, claim: &Claim, size: &str) -> Result<Object> {
    let spec = k8s!(v1::PersistentVolumeClaimSpec { resources: storage_request(size) });
    ctx.objects.merge(&claim.object, k8s!(v1::PersistentVolumeClaim { spec })).await
}
