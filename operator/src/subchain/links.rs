//! Builds the settings and files for a chain's parent, its peers and its zero-knowledge rule.
//!
//! They depend only on this chain's spec. The operator does not look up the other SubChains, and
//! mounts their Secrets as optional. A missing or broken SubChain therefore never stops this one.

use selvage_config::{self as config, Endpoint};
use selvage_identity::file;
use selvage_proof::zk::Circuit;

use crate::{
    api::{Anchor, Peer, SubChainSpec, Tls, TlsMode, Zk},
    context::Context,
    error::{Problem, Result},
    manifest::{Builder, Mount, path},
    names::{API_KEYS_SECRET, ORDERING, ORDERING_PORT, PUBLIC_KEYS, REST_PORT},
    owner::Owner,
    secret_data::{ANCHOR_KEY, CA, SecretKey},
};

const MOUNT: &str = "links";
const API_KEY: &str = "key";
const VERIFICATION_KEY: &str = "verification_key.json";

/// Checks the rules that the CRD's schema cannot express, because it does not know the resource's
/// namespace.
pub(super) fn validate(owner: &Owner, spec: &SubChainSpec) -> Result<(), Problem> {
    let refuse = |message: &str| Err(Problem::invalid_spec(message));
    if spec.peers.iter().any(|peer| peer.name == owner.name) {
        return refuse("a chain cannot be its own peer; remove it from spec.peers");
    }
    let Some(anchor) = &spec.anchor else { return Ok(()) };
    match parent(owner, anchor).namespace == owner.namespace {
        true if anchor.name == owner.name => {
            refuse("a chain cannot anchor on itself; name another chain in spec.anchor")
        }
        false if anchor.api_key_secret_ref.is_none() => refuse(
            "a parent in another namespace requires an API key with the scope proofs; put it in a \
             Secret here, and name that in spec.anchor.apiKeySecretRef",
        ),
        false if !is_plain(anchor, &spec.common.tls) && !names_a_ca(anchor, &spec.common.tls) => {
            refuse(
                "a parent in another namespace has a different CA; copy its ca.crt to a Secret \
             here, and name that in spec.anchor.caSecretRef, or set spec.anchor.plainHTTP",
            )
        }
        _ => Ok(()),
    }
}

fn is_plain(anchor: &Anchor, tls: &Tls) -> bool {
    anchor.plain_http.unwrap_or(tls.mode == TlsMode::Disabled && anchor.ca_secret_ref.is_none())
}

fn names_a_ca(anchor: &Anchor, tls: &Tls) -> bool {
    anchor.ca_secret_ref.is_some()
        || tls.secret_ref.is_some()
        || tls.additional_ca_secret_ref.is_some()
}

/// Checks the Secrets that the anchor and the zero-knowledge rule refer to. Returns the version of
/// the verification key, which pods read only when they start.
pub(super) async fn resolve(ctx: &Context<'_>, spec: &SubChainSpec) -> Result<String> {
    if let Some(anchor) = &spec.anchor {
        ctx.check_key("anchor.apiKeySecretRef", &anchor.api_key_secret_ref, API_KEY).await?;
        ctx.check_key("anchor.caSecretRef", &anchor.ca_secret_ref, CA).await?;
    }
    let Some(zk) = &spec.certification.zk else { return Ok(String::new()) };
    let (field, key) = ("certification.zk.verificationKeySecretRef", verification_key(zk));
    let secret = ctx.require_key(field, &key).await?;
    // A pod would fail to start with an invalid key, so the key is checked before it reaches one.
    Circuit::new(&secret.bytes(&key.key), &zk.public_inputs).map_err(|why| {
        Problem::invalid_spec(format!("the key in spec.{field} cannot be used: {why}"))
    })?;
    Ok(secret.version(&key.key))
}

/// Returns the mount with the files that this module's settings refer to, if there are any.
pub(super) fn mount(owner: &Owner, spec: &SubChainSpec) -> Option<Mount> {
    let mut mount = Mount::new(MOUNT);
    if let Some(anchor) = &spec.anchor {
        for (file, own) in [(API_KEY, &anchor.api_key_secret_ref), (CA, &anchor.ca_secret_ref)] {
            mount = own.iter().fold(mount, |mount, own| mount.key(file, &SecretKey::of(own, file)));
        }
        if anchor.api_key_secret_ref.is_none() {
            let generated = parent(owner, anchor).child(API_KEYS_SECRET);
            mount = mount.optional_key(API_KEY, &SecretKey::new(generated, ANCHOR_KEY));
        }
    }
    for peer in &spec.peers {
        let published = || owner.chain(&peer.name).child(PUBLIC_KEYS);
        let secret = peer.identity_secret_ref.as_ref().map_or_else(published, |it| it.name.clone());
        mount = mount
            .optional_key(&certificate(peer), &SecretKey::new(&secret, file::ORDERER_CERTIFICATE))
            .optional_key(&genesis(peer), &SecretKey::new(&secret, file::GENESIS));
    }
    if let Some(zk) = &spec.certification.zk {
        mount = mount.key(VERIFICATION_KEY, &verification_key(zk));
    }
    Some(mount).filter(Mount::has_files)
}

pub(super) fn anchor(builder: Builder, anchor: &Anchor) -> Result<config::Anchor, Problem> {
    let mut settings = config::Anchor::default();
    if let Some(interval) = &anchor.interval {
        settings.interval = (interval.parse())
            .map_err(|why| Problem::invalid_spec(format!("spec.anchor.interval: {why}")))?;
    }
    let scheme = if is_plain(anchor, &builder.spec.tls) { "http" } else { "https" };
    if scheme == "https" {
        settings.tls.mode = config::TlsMode::Tls;
        settings.tls.ca_cert_paths = match anchor.ca_secret_ref {
            Some(_) => vec![path(MOUNT, CA)],
            None => builder.tls().ca_cert_paths,
        };
    }
    let host = parent(builder.owner, anchor).host(ORDERING);
    Ok(config::Anchor {
        chain: Some(anchor.name.clone()),
        url: Some(format!("{scheme}://{host}:{}", REST_PORT.number)),
        api_key_path: Some(path(MOUNT, API_KEY)),
        ..settings
    })
}

/// Returns the names in the certificates of a chain's peers.
pub(super) fn peer_names(owner: &Owner, peers: &[Peer]) -> Vec<String> {
    let name = |peer: &Peer| owner.chain(&peer.name).host(ORDERING);
    peers.iter().map(name).collect()
}

pub(super) fn cross_chain(builder: Builder, peers: &[Peer]) -> config::CrossChain {
    let peer = |peer: &Peer| {
        let other = builder.owner.chain(&peer.name);
        config::Peer {
            chain: peer.name.clone(),
            endpoints: vec![Endpoint::new(other.host(ORDERING), ORDERING_PORT.number)],
            certificate_path: path(MOUNT, &certificate(peer)),
            genesis_path: Some(path(MOUNT, &genesis(peer))),
            tls: builder.tls(),
        }
    };
    config::CrossChain { peers: peers.iter().map(peer).collect(), ..Default::default() }
}

pub(super) fn zk(zk: &Zk) -> config::Zk {
    config::Zk {
        verification_key_path: Some(path(MOUNT, VERIFICATION_KEY)),
        public_inputs: zk.public_inputs.clone(),
        required: zk.required,
    }
}

/// Returns the parent SubChain. The result is good only for deriving names, since its UID is this
/// chain's.
fn parent(owner: &Owner, anchor: &Anchor) -> Owner {
    let namespace = anchor.namespace.as_ref().unwrap_or(&owner.namespace).clone();
    Owner { name: anchor.name.clone(), namespace, ..owner.clone() }
}

fn verification_key(zk: &Zk) -> SecretKey {
    SecretKey::of(&zk.verification_key_secret_ref, VERIFICATION_KEY)
}

fn certificate(peer: &Peer) -> String {
    format!("peer-{}.crt", peer.name)
}

fn genesis(peer: &Peer) -> String {
    format!("peer-{}.block", peer.name)
}
