//! The pods' claims: knowing which they are, and growing them under running pods.
//!
//! A StatefulSet's claim template cannot change. So the claims grow first; then the set is deleted
//! without its pods, and applied again. Each step follows from what the cluster holds, so a crash
//! between them loses nothing.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::{Value, json};

use crate::{
    cluster::Kind,
    error::{Error, Problem},
    manifest::Manifest,
    owner::{COMPONENT, MANAGED_BY, OPERATOR},
    pass::Pass,
};

pub(crate) const CANNOT_EXPAND: &str = "CannotExpand";

/// Where a StatefulSet has its claims' size.
const SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";

const MEBIBYTE: u128 = 1 << 20;

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Size(u128);

impl Size {
    /// Reads a quantity as the schema allows it, or as the API server respells it.
    pub(crate) fn of(quantity: &Value) -> Option<Self> {
        let text = quantity.as_str()?;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse::<u64>().ok()?.into();
        let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
        let (prefix, base) =
            unit.strip_suffix('i').map_or((unit, 1000u128), |prefix| (prefix, 1024));
        if unit == "m" {
            return Some(Self(digits.div_ceil(divisor.checked_mul(1000)?)));
        }
        let power = ["", "k", "M", "G", "T", "P", "E"]
            .iter()
            .position(|p| p.eq_ignore_ascii_case(prefix))?;
        Some(Self((digits * base.pow(power as u32)).div_ceil(divisor)))
    }
}

/// Grows the claims of the StatefulSet in `manifest`, and leaves `manifest` fit to apply.
pub(crate) async fn grow(pass: &mut Pass<'_>, manifest: &mut Manifest) -> Result<(), Error> {
    let size = manifest.body.pointer(SIZE).cloned().unwrap_or_default();
    let grown = grow_claims(pass, manifest, &size).await?;
    let Some(set) = pass.objects.cached(Kind::StatefulSet, &manifest.name) else { return Ok(()) };
    if set.metadata.deletion_timestamp.is_some() {
        return Err(Error::Stale);
    }
    let current = set.data.pointer(SIZE).cloned().unwrap_or_default();
    if grown && Size::of(&current) != Size::of(&size) {
        pass.objects.delete(Kind::StatefulSet, &set, DeleteParams::orphan()).await?;
        return Err(Error::Stale);
    }
    if let Some(slot) = manifest.body.pointer_mut(SIZE) {
        *slot = current;
    }
    Ok(())
}

/// The UID of each pod's claim, by the pod's name.
///
/// A claim that somebody has made from a snapshot lacks the labels by which the operator watches its
/// claims, and gets them here.
pub(crate) async fn claim_uids(
    pass: &Pass<'_>,
    component: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let entry = |claim: &DynamicObject| {
        Some((claim.name_any().strip_prefix("data-")?.to_owned(), claim.uid()?))
    };
    let mut uids: BTreeMap<_, _> =
        pass.claims(component).iter().filter_map(|claim| entry(&claim.object)).collect();
    let pods = pass.pods(component);
    let lacks_uid = |name: &String| !uids.contains_key(name);
    let unknown: Vec<_> = pods.into_iter().map(|pod| pod.name).filter(lacks_uid).collect();
    if unknown.is_empty() {
        return Ok(uids);
    }
    for claim in pass.objects.list(Kind::Claim, &format!("{MANAGED_BY}!={OPERATOR}")).await? {
        if let Some((pod, uid)) = entry(&claim).filter(|(pod, _)| unknown.contains(pod)) {
            let labels = json!({"metadata": {"labels": pass.owner.labels(component)}});
            pass.objects.amend(Kind::Claim, &claim, labels).await?;
            uids.insert(pod, uid);
        }
    }
    Ok(uids)
}

/// Returns whether every claim in use now asks for `size`.
async fn grow_claims(pass: &mut Pass<'_>, set: &Manifest, size: &Value) -> Result<bool, Error> {
    let component = set.body["metadata"]["labels"][COMPONENT].as_str().unwrap_or_default();
    let (wanted, shown) = (Size::of(size), size.as_str().unwrap_or_default());
    let replicas = set.body["spec"]["replicas"].as_u64();
    for claim in pass.claims(component) {
        let name = claim.object.name_any();
        let ordinal = name.rsplit('-').next().and_then(|ordinal| ordinal.parse().ok());
        // A claim cannot be resized until it is bound, and binding calls for another pass.
        let Some(capacity) = claim.capacity.filter(|_| ordinal < replicas) else { continue };
        if let Some(refusal) = &claim.refusal {
            // Kubernetes lets a refused request be lowered, but only to more than the volume holds.
            let least = Size(capacity.0 + MEBIBYTE).max(wanted.unwrap_or(capacity));
            if claim.requested > Some(least) {
                let request = json!({"requests": {"storage": least.0.to_string()}});
                let changes = json!({"spec": {"resources": request}});
                pass.objects.amend(Kind::Claim, &claim.object, changes).await?;
            } else if Some(capacity) < wanted && claim.requested >= wanted {
                let message = format!(
                    "the storage driver cannot give claim {name} {shown}; set a smaller size, or \
                     put it back ({refusal})"
                );
                pass.volumes = Some(Problem::new(CANNOT_EXPAND, message));
                continue;
            }
        }
        if Some(capacity) >= wanted {
            continue;
        }
        if claim.requested < wanted {
            let request = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            match pass.objects.amend(Kind::Claim, &claim.object, request).await {
                Ok(_) => {
                    pass.tell("GrowingVolume", &format!("asked for {shown} in claim {name}")).await
                }
                Err(Error::Request { code: Some(403 | 422), cause, .. }) => {
                    let message = format!(
                        "claim {name} cannot grow to {shown}; set allowVolumeExpansion on its \
                         StorageClass, or put the size back ({cause})"
                    );
                    pass.volumes = Some(Problem::new(CANNOT_EXPAND, message));
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        let message = format!("claim {name} is waiting for its storage driver to give it {shown}");
        pass.volumes.get_or_insert(Problem::new("Expanding", message));
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_compare_by_their_bytes() {
        let size = |text: &str| Size::of(&json!(text));
        for (text, respelt) in [
            ("1.5Gi", "1536Mi"),
            ("1.5G", "1500M"),
            ("1.1Gi", "1181116006400m"),
            ("1Mi", "1048576"),
        ] {
            assert_eq!(size(text).unwrap(), size(respelt).unwrap(), "{text}");
        }
        assert!(size("10G") < size("10Gi") && size("999Mi") < size("1Gi"));
        for text in ["", "Gi", "1GB", "-1Gi", "99999999999999999999999Ei"] {
            assert_eq!(size(text), None, "{text}");
        }
    }
}
