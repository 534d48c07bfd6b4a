//! Keeping a namespace's authority, its trust bundle and a resource's certificates, as `pki` says.

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use selvage_identity::{Authority, Validity, tls_names};
use serde_json::{Value, json};

use crate::{
    api::{Retention, Tls, TlsMode},
    cluster::{Kind, Object},
    error::{Error, Problem},
    manifest::Manifest,
    owner::{MANAGED_BY, OPERATOR, Owner},
    pass::Pass,
    pki::{self, Bundle, Issue, Rotation},
    secrets::{AUTHORITIES, CERTIFICATE, PRIVATE_KEY, Secret, encode},
};

/// The Secret with a namespace's authority. Like the bundle, it belongs to no one resource.
const AUTHORITY: &str = "selvage-ca";
/// The ConfigMap with the authorities that a namespace's pods trust.
pub(crate) const BUNDLE: &str = "selvage-ca-bundle";

/// The fingerprint of the authority that issued a leaf, or of an authority that was generated.
const ISSUER: &str = "selvage.dev/issuer";
const CHANGED_AT: &str = "selvage.dev/changed-at";

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Certificates are backdated by this, for nodes whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

impl Owner {
    /// The Secret with the certificate of one component's pods.
    pub(crate) fn certificate(&self, component: &str) -> String {
        self.child(&format!("{component}-mtls"))
    }

    /// The Secret with the certificate that the operator shows to its pods.
    pub(crate) fn operator_certificate(&self) -> String {
        self.certificate(if self.kind == Kind::SubChain { "ordering" } else { "committer" })
    }

    /// The Secret with a certificate for applications, and the one name in that certificate.
    pub(crate) fn client_certificate(&self) -> String {
        self.child(if self.kind == Kind::SubChain { "ordering-client" } else { "committer-client" })
    }
}

/// A certificate to keep.
pub(crate) struct Leaf {
    pub(crate) secret: String,
    /// The first is also its common name.
    pub(crate) names: Vec<String>,
}

/// `names` and those that the spec adds, as a certificate spells them.
pub(crate) fn names(names: impl IntoIterator<Item = String>, tls: &Tls) -> Vec<String> {
    let respell =
        |name: &String| name.parse().map_or(name.clone(), |ip: std::net::IpAddr| ip.to_string());
    let mut names: Vec<_> =
        names.into_iter().chain(tls.additional_names.iter().map(respell)).collect();
    names.sort();
    names.dedup();
    names
}

/// Takes the next step of any rotation, and issues the resource's certificates if they are due.
pub(crate) async fn keep(pass: &Pass<'_>, tls: &Tls, leaves: &[Leaf]) -> Result<(), Error> {
    if tls.mode == TlsMode::Disabled {
        return Ok(());
    }
    let authority = authority(pass).await?;
    let rotation = Rotation {
        authority: authority.certificate_pem(),
        now: pass.now,
        propagation: pass.settings.propagation_delay,
    };
    let bundle = bundle(pass, rotation).await?;
    let issuing = Issuing { pass, authority: &authority, rotation, bundle: &bundle };
    for Leaf { secret, names } in leaves {
        issuing.keep(secret, names).await?;
    }
    let client = pass.owner.client_certificate();
    issuing.keep(&client, std::slice::from_ref(&client)).await
}

async fn authority(pass: &Pass<'_>) -> Result<Authority, Error> {
    let current = pass.secret(AUTHORITY).await?;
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
        if !generated && not_after <= pass.now {
            return Err(unusable("it has expired".into()).into());
        }
        if !generated || !pki::is_old(not_before, not_after, pass.now) {
            let authority = Authority::from_pem(&certificate, &secret.text(PRIVATE_KEY));
            return Ok(authority.map_err(|error| unusable(error.to_string()))?);
        }
    }
    let name = format!("Selvage CA {}", stamp(pass.now));
    let authority = Authority::new(&name, validity(pass.now, AUTHORITY_LIFETIME));
    let certificate = authority.certificate_pem();
    let body = json!({
        "metadata": {"annotations": {ISSUER: pki::fingerprint(certificate)}},
        "type": "kubernetes.io/tls",
        "data": encode([(CERTIFICATE, certificate), (PRIVATE_KEY, &authority.key_pem())]),
    });
    put(pass, Manifest::new(Kind::Secret, AUTHORITY, body), current.map(|secret| secret.0)).await?;
    pass.tell("AuthorityGenerated", &format!("generated a CA in the Secret {AUTHORITY}")).await;
    Ok(authority)
}

async fn bundle(pass: &Pass<'_>, rotation: Rotation<'_>) -> Result<Bundle, Error> {
    let object = pass.objects.read(Kind::ConfigMap, BUNDLE).await?;
    let current = object.as_ref().map(|object| Bundle {
        pem: object.data["data"][AUTHORITIES].as_str().unwrap_or_default().into(),
        changed: changed_at(object).unwrap_or(SystemTime::UNIX_EPOCH),
    });
    // A copy of a leaf, as made for an application, has no owner and holds nothing up.
    let leaves = pass.objects.find(Kind::Secret, |secret| {
        secret.annotations().contains_key(ISSUER) && !secret.owner_references().is_empty()
    });
    let leaves: Vec<_> = leaves.iter().filter_map(|leaf| issue_of(leaf)).collect();
    let Some(next) = rotation.next_bundle(current.as_ref(), &leaves) else {
        return Ok(current.expect("a missing bundle always has a successor"));
    };
    let body = json!({
        "metadata": {"annotations": {CHANGED_AT: stamp(next.changed)}},
        "data": {AUTHORITIES: next.pem},
    });
    put(pass, Manifest::new(Kind::ConfigMap, BUNDLE, body), object).await?;
    Ok(next)
}

struct Issuing<'a> {
    pass: &'a Pass<'a>,
    authority: &'a Authority,
    rotation: Rotation<'a>,
    bundle: &'a Bundle,
}

impl Issuing<'_> {
    async fn keep(&self, name: &str, names: &[String]) -> Result<(), Error> {
        let Self { pass, authority, rotation, bundle } = *self;
        let current = pass.secret(name).await?;
        if let Some(secret) = &current {
            pass.check_ours(Kind::Secret, &secret.0)?;
        }
        let mut body = json!({
            "metadata": {
                "labels": pass.owner.labels("tls"),
                "ownerReferences": pass.owner.references(Retention::Delete),
            },
            "type": "kubernetes.io/tls",
            "data": encode([(AUTHORITIES, &bundle.pem)]),
        });
        let due = !current.as_ref().is_some_and(|secret| self.still_serves(secret, names));
        if due {
            let validity = validity(pass.now, pass.settings.certificate_lifetime);
            let leaf = authority.issue_tls(names, validity).map_err(|error| {
                let message =
                    format!("cannot issue a certificate ({error}); check spec.tls.additionalNames");
                Problem::new("CannotIssue", message)
            })?;
            body["data"] = encode([
                (CERTIFICATE, &leaf.certificate_pem),
                (PRIVATE_KEY, &leaf.key_pem),
                (AUTHORITIES, &bundle.pem),
            ]);
            body["metadata"]["annotations"] =
                json!({ISSUER: pki::fingerprint(rotation.authority), CHANGED_AT: stamp(pass.now)});
        } else if current
            .as_ref()
            .is_some_and(|secret| secret.text(AUTHORITIES) == bundle.pem && pass.owns(&secret.0))
        {
            return Ok(());
        }
        let renewed = due && current.is_some();
        put(pass, Manifest::new(Kind::Secret, name, body), current.map(|secret| secret.0)).await?;
        if renewed {
            pass.tell("CertificateRenewed", &format!("renewed the certificate in {name}")).await;
        }
        Ok(())
    }

    fn still_serves(&self, secret: &Secret, names: &[String]) -> bool {
        let certificate = secret.text(CERTIFICATE);
        let (Some(issue), Ok(validity)) = (issue_of(&secret.0), Validity::of(&certificate)) else {
            return false;
        };
        tls_names(&certificate).is_ok_and(|carried| carried == names)
            && Authority::from_pem(&certificate, &secret.text(PRIVATE_KEY)).is_ok()
            && !self.rotation.is_due(self.bundle, &issue, validity.not_after)
    }
}

/// Passes over several resources race to write the shared objects, so each write names what it saw.
async fn put(
    pass: &Pass<'_>,
    mut manifest: Manifest,
    seen: Option<Object>,
) -> Result<Object, Error> {
    manifest.body["metadata"]["labels"][MANAGED_BY] = Value::from(OPERATOR);
    match seen {
        Some(seen) => pass.objects.amend(manifest.kind, &seen, manifest.body).await,
        None => pass.objects.create(manifest).await,
    }
}

fn issue_of(leaf: &DynamicObject) -> Option<Issue> {
    Some(Issue { issuer: leaf.annotations().get(ISSUER)?.clone(), time: changed_at(leaf)? })
}

fn changed_at(object: &DynamicObject) -> Option<SystemTime> {
    object.annotations().get(CHANGED_AT)?.parse::<Timestamp>().ok().map(Into::into)
}

fn stamp(time: SystemTime) -> String {
    format!("{:.0}", Timestamp::try_from(time).unwrap_or_default())
}

fn validity(now: SystemTime, lifetime: Duration) -> Validity {
    Validity { not_before: now - CLOCK_SKEW, not_after: now + lifetime }
}
