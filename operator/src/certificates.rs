//! Maintains a namespace's certificate authority (CA), its trust bundle and each resource's
//! certificates. The module `pki` decides when they change.

use std::time::{Duration, SystemTime};

use k8s_openapi::{api::core::v1, jiff::Timestamp};
use kube::{ResourceExt, api::DynamicObject};
use selvage_identity::{Authority, Validity, tls_names};

use crate::{
    api::{Retention, Tls, TlsMode},
    context::Context,
    error::{Problem, Result},
    k8s::k8s,
    kind::{Kind, Typed},
    object::{Manifest, Object},
    owner::{MANAGED_BY, OPERATOR, labels},
    pki::{self, Bundle, Issuance, Rotation},
    secret_data::{BUNDLE, CA, CERTIFICATE, PRIVATE_KEY, Secret, encode},
};

/// The name of the Secret with a namespace's CA. Like the trust bundle, it has no owner, because
/// all resources in the namespace share it.
const AUTHORITY: &str = "selvage-ca";
const TLS_SECRET_TYPE: &str = "kubernetes.io/tls";

/// The annotation with a CA's fingerprint. On a leaf certificate it names the issuer. On the CA's
/// own Secret it shows that the operator generated that CA.
const ISSUER: &str = "selvage.dev/issuer";
const CHANGED_AT: &str = "selvage.dev/changed-at";

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Certificates are backdated by this much, so that nodes whose clocks are behind accept them.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// A leaf certificate that the operator issues and renews.
pub(crate) struct Leaf {
    pub(crate) secret: String,
    /// The certificate's DNS names and IP addresses. The first is also its common name.
    pub(crate) names: Vec<String>,
}

/// Returns `names` and the spec's `additionalNames`, sorted and with IP addresses in the canonical
/// form that a parsed certificate has.
pub(crate) fn names(names: impl IntoIterator<Item = String>, tls: &Tls) -> Vec<String> {
    let canonical =
        |name: &String| name.parse().map_or(name.clone(), |ip: std::net::IpAddr| ip.to_string());
    let mut names: Vec<_> =
        names.into_iter().chain(tls.additional_names.iter().map(canonical)).collect();
    names.sort();
    names.dedup();
    names
}

/// Advances any CA rotation by one step, and issues the resource's certificates that are missing or
/// due for renewal.
pub(crate) async fn ensure(ctx: &Context<'_>, tls: &Tls, leaves: &[Leaf]) -> Result<()> {
    if tls.mode == TlsMode::Disabled {
        return Ok(());
    }
    let authority = authority(ctx).await?;
    let rotation = Rotation {
        authority: authority.certificate_pem(),
        now: ctx.now,
        propagation: ctx.settings.propagation_delay,
    };
    let bundle = bundle(ctx, rotation).await?;
    let issuer = Issuer { ctx, authority: &authority, rotation, bundle: &bundle };
    for Leaf { secret, names } in leaves {
        issuer.ensure(secret, names).await?;
    }
    let client = ctx.owner.client_certificate();
    issuer.ensure(&client, std::slice::from_ref(&client)).await
}

/// Returns the CA of the namespace. It generates one if there is none, or if a generated one is old.
async fn authority(ctx: &Context<'_>) -> Result<Authority> {
    let current = ctx.secret(AUTHORITY).await?;
    if let Some(secret) = &current {
        let unusable = |why: String| {
            let message = format!(
                "Secret {AUTHORITY:?} cannot issue certificates ({why}); give it a CA with a P-256 \
                 key, or delete it to have one generated"
            );
            Problem::new("InvalidAuthority", message)
        };
        let certificate = secret.text(CERTIFICATE);
        let Validity { not_before, not_after } =
            Validity::of(&certificate).map_err(|error| unusable(error.to_string()))?;
        let generated = secret.annotation(ISSUER) == Some(&pki::fingerprint(&certificate));
        if !generated && not_after <= ctx.now {
            return Err(unusable("it has expired".into()).into());
        }
        if !generated || !pki::is_old(not_before, not_after, ctx.now) {
            let authority = Authority::from_pem(&certificate, &secret.text(PRIVATE_KEY));
            return Ok(authority.map_err(|error| unusable(error.to_string()))?);
        }
    }
    let name = format!("Selvage CA {}", timestamp(ctx.now));
    let authority = Authority::new(&name, validity(ctx.now, AUTHORITY_LIFETIME));
    let certificate = authority.certificate_pem();
    let data = encode([(CERTIFICATE, certificate), (PRIVATE_KEY, &authority.key_pem())]);
    let mut secret = k8s!(v1::Secret { type_: TLS_SECRET_TYPE, data });
    secret.annotations_mut().insert(ISSUER.into(), pki::fingerprint(certificate));
    write(ctx, AUTHORITY, secret, current.map(|secret| secret.0)).await?;
    ctx.event("AuthorityGenerated", &format!("generated a CA in the Secret {AUTHORITY}")).await;
    Ok(authority)
}

/// Returns the trust bundle of the namespace, after updating it if a rotation requires that.
async fn bundle(ctx: &Context<'_>, rotation: Rotation<'_>) -> Result<Bundle> {
    let object = ctx.objects.read(Kind::ConfigMap, BUNDLE).await?;
    let current = object.as_ref().map(|object| Bundle {
        pem: object.data["data"][CA].as_str().unwrap_or_default().into(),
        changed: changed_at(object).unwrap_or(SystemTime::UNIX_EPOCH),
    });
    // A user's copy of a certificate Secret has no owner and is never reissued, so the rotation
    // must not wait for it.
    let leaves = ctx.objects.find(Kind::Secret, |secret| {
        secret.annotations().contains_key(ISSUER) && !secret.owner_references().is_empty()
    });
    let leaves: Vec<_> = leaves.iter().filter_map(|leaf| issuance_of(leaf)).collect();
    let Some(next) = rotation.next_bundle(current.as_ref(), &leaves) else {
        return Ok(current.expect("a missing bundle always has a successor"));
    };
    let mut config_map = k8s!(v1::ConfigMap { data: labels([(CA, &next.pem)]) });
    config_map.annotations_mut().insert(CHANGED_AT.into(), timestamp(next.changed));
    write(ctx, BUNDLE, config_map, object).await?;
    Ok(next)
}

/// Issues certificates from the CA of the namespace.
struct Issuer<'a> {
    ctx: &'a Context<'a>,
    authority: &'a Authority,
    rotation: Rotation<'a>,
    bundle: &'a Bundle,
}

impl Issuer<'_> {
    /// Issues the certificate in the Secret `name` if it is due, and updates its copy of the bundle.
    async fn ensure(&self, name: &str, names: &[String]) -> Result<()> {
        let Self { ctx, authority, rotation, bundle } = *self;
        let current = ctx.secret(name).await?;
        if let Some(secret) = &current {
            ctx.check_ours(Kind::Secret, &secret.0)?;
        }
        let metadata = ctx.owner.metadata("tls", Retention::Delete);
        let data = encode([(CA, &bundle.pem)]);
        let mut secret = k8s!(v1::Secret { metadata, type_: TLS_SECRET_TYPE, data });
        let due = !current.as_ref().is_some_and(|secret| self.is_usable(secret, names));
        if due {
            let validity = validity(ctx.now, ctx.settings.certificate_lifetime);
            let leaf = authority.issue_tls(names, validity).map_err(|error| {
                let message =
                    format!("cannot issue a certificate ({error}); check spec.tls.additionalNames");
                Problem::new("CannotIssue", message)
            })?;
            let key_pair = [(CERTIFICATE, &leaf.certificate_pem), (PRIVATE_KEY, &leaf.key_pem)];
            secret.data.get_or_insert_default().extend(encode(key_pair));
            secret.annotations_mut().insert(ISSUER.into(), pki::fingerprint(rotation.authority));
            secret.annotations_mut().insert(CHANGED_AT.into(), timestamp(ctx.now));
        } else if current.as_ref().is_some_and(|it| it.text(CA) == bundle.pem && ctx.owns(&it.0)) {
            return Ok(());
        }
        let renewed = due && current.is_some();
        write(ctx, name, secret, current.map(|secret| secret.0)).await?;
        if renewed {
            ctx.event("CertificateRenewed", &format!("renewed the certificate in {name}")).await;
        }
        Ok(())
    }

    /// Returns whether `secret` holds a key pair for exactly `names` that is not due for renewal.
    fn is_usable(&self, secret: &Secret, names: &[String]) -> bool {
        let certificate = secret.text(CERTIFICATE);
        let (Some(issuance), Ok(validity)) = (issuance_of(&secret.0), Validity::of(&certificate))
        else {
            return false;
        };
        tls_names(&certificate).is_ok_and(|carried| carried == names)
            && Authority::from_pem(&certificate, &secret.text(PRIVATE_KEY)).is_ok()
            && !self.rotation.is_due(self.bundle, &issuance, validity.not_after)
    }
}

/// Creates or patches an object, and fails if it has changed since `seen`. The check is needed
/// because reconciliations of several resources race to write the CA and the bundle.
async fn write(
    ctx: &Context<'_>,
    name: &str,
    mut object: impl Typed,
    seen: Option<Object>,
) -> Result<Object> {
    object.labels_mut().insert(MANAGED_BY.into(), OPERATOR.into());
    match seen {
        Some(seen) => ctx.objects.merge(&seen, object).await,
        None => ctx.objects.create(Manifest::new(name, object)).await,
    }
}

fn issuance_of(leaf: &DynamicObject) -> Option<Issuance> {
    Some(Issuance { issuer: leaf.annotations().get(ISSUER)?.clone(), time: changed_at(leaf)? })
}

fn changed_at(object: &DynamicObject) -> Option<SystemTime> {
    object.annotations().get(CHANGED_AT)?.parse::<Timestamp>().ok().map(Into::into)
}

fn timestamp(time: SystemTime) -> String {
    format!("{:.0}", Timestamp::try_from(time).expect("the year is below 10000"))
}

fn validity(now: SystemTime, lifetime: Duration) -> Validity {
    Validity { not_before: now - CLOCK_SKEW, not_after: now + lifetime }
}
