//! The settings and files for a chain's parent, its peers and its zero-knowledge rule.
//!
//! They follow from the spec alone. No other SubChain is looked up, and its Secrets are mounted as
//! optional, so one that is missing or broken never keeps this one from running.

use selvage_config::{self as config, Endpoint};
use selvage_identity::file;
use selvage_proof::zk::Circuit;

use super::{API_KEYS, GRPC, ORDERING, identity};
use crate::{
    api::{Anchor, Peer, SubChainSpec, Tls, TlsMode, Zk},
    error::{Error, Problem},
    manifest::{Builder, Port, pod::Mount, settings::path},
    owner::Owner,
    pass::Pass,
    secrets::{ANCHOR_KEY, AUTHORITIES, Item},
};

const MOUNT: &str = "links";
const API_KEY: &str = "key";
const VERIFICATION_KEY: &str = "verification_key.json";

/// What the schema cannot check, since it does not know the namespace.
pub(super) fn validate(owner: &Owner, spec: &SubChainSpec) -> Result<(), Problem> {
    let refuse = |message| Err(Problem::new("InvalidSpec", message));
    if spec.peers.iter().any(|peer| peer.name == owner.name) {
        return refuse("a chain is not its own peer; remove it from spec.peers");
    }
    let Some(anchor) = &spec.anchor else { return Ok(()) };
    match parent(owner, anchor).namespace == owner.namespace {
        true if anchor.name == owner.name => {
            refuse("a chain cannot vouch for itself; name another in spec.anchor")
        }
        false if anchor.api_key_secret_ref.is_none() => refuse(
            "a parent in another namespace must give an API key with the scope proofs; put it in a \
             Secret here, and name that in spec.anchor.apiKeySecretRef",
        ),
        false if !is_plain(anchor, &spec.tls) && !names_an_authority(anchor, &spec.tls) => refuse(
            "a parent in another namespace has another authority; copy its ca.crt to a Secret \
             here, and name that in spec.anchor.caSecretRef, or set spec.anchor.plainHTTP",
        ),
        _ => Ok(()),
    }
}

fn is_plain(anchor: &Anchor, tls: &Tls) -> bool {
    anchor.plain_http.unwrap_or(tls.mode == TlsMode::Disabled && anchor.ca_secret_ref.is_none())
}

fn names_an_authority(anchor: &Anchor, tls: &Tls) -> bool {
    anchor.ca_secret_ref.is_some()
        || tls.secret_ref.is_some()
        || tls.additional_ca_secret_ref.is_some()
}

/// Checks the Secrets that the spec names, and gives the version of the one that pods read only at
/// their start.
pub(super) async fn resolve(pass: &Pass<'_>, spec: &SubChainSpec) -> Result<String, Error> {
    for (field, _, item) in spec.anchor.as_ref().map(anchor_items).unwrap_or_default() {
        pass.require_item(field, &item).await?;
    }
    let Some(zk) = &spec.certification.zk else { return Ok(String::new()) };
    let (field, key) = ("certification.zk.verificationKeySecretRef", key_item(zk));
    let secret = pass.require_item(field, &key).await?;
    // A pod would refuse to start with it.
    Circuit::new(&secret.files()[&key.key], &zk.public_inputs).map_err(|why| {
        Problem::new("InvalidSpec", format!("the key in spec.{field} cannot be used: {why}"))
    })?;
    Ok(secret.version(&key.key))
}

/// The files that the other functions' settings name.
pub(super) fn mount(owner: &Owner, spec: &SubChainSpec) -> Option<Mount> {
    let mut mount = Mount::new(MOUNT);
    if let Some(anchor) = &spec.anchor {
        for (_, file, item) in anchor_items(anchor) {
            mount = mount.item(file, &item);
        }
        if anchor.api_key_secret_ref.is_none() {
            let generated = parent(owner, anchor).child(API_KEYS);
            mount = mount.optional_item(API_KEY, &Item::new(generated, ANCHOR_KEY));
        }
    }
    for peer in &spec.peers {
        let secret = identity::secret_name_of(&peer.name, peer.identity_secret_ref.as_ref());
        mount =
            mount.optional_item(&certificate(peer), &Item::new(secret, file::ORDERER_CERTIFICATE));
    }
    if let Some(zk) = &spec.certification.zk {
        mount = mount.item(VERIFICATION_KEY, &key_item(zk));
    }
    (spec.anchor.is_some() || !spec.peers.is_empty() || spec.certification.zk.is_some())
        .then_some(mount)
}

pub(super) fn anchor(builder: Builder, anchor: &Anchor) -> Result<config::Anchor, Problem> {
    let mut settings = config::Anchor::default();
    if let Some(interval) = &anchor.interval {
        settings.interval = (interval.parse())
            .map_err(|why| Problem::new("InvalidSpec", format!("spec.anchor.interval: {why}")))?;
    }
    let scheme = if is_plain(anchor, builder.spec.tls) { "http" } else { "https" };
    if scheme == "https" {
        settings.tls.mode = config::TlsMode::Tls;
        settings.tls.ca_cert_paths = match anchor.ca_secret_ref {
            Some(_) => vec![path(MOUNT, AUTHORITIES)],
            None => builder.tls().ca_cert_paths,
        };
    }
    let host = parent(builder.owner, anchor).host(ORDERING);
    Ok(config::Anchor {
        chain: Some(anchor.name.clone()),
        url: Some(format!("{scheme}://{host}:{}", Port::REST.number)),
        api_key_path: Some(path(MOUNT, API_KEY)),
        ..settings
    })
}

/// The names in the certificates of a chain's peers.
pub(super) fn peer_names(owner: &Owner, peers: &[Peer]) -> Vec<String> {
    let name = |peer: &Peer| Owner { name: peer.name.clone(), ..owner.clone() }.host(ORDERING);
    peers.iter().map(name).collect()
}

pub(super) fn cross_chain(builder: Builder, peers: &[Peer]) -> config::CrossChain {
    let peer = |peer: &Peer| {
        let other = Owner { name: peer.name.clone(), ..builder.owner.clone() };
        config::Peer {
            chain: peer.name.clone(),
            endpoints: vec![Endpoint::new(other.host(ORDERING), GRPC.number)],
            certificate_path: path(MOUNT, &certificate(peer)),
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

/// Good for the names of the parent's children, and nothing else.
fn parent(owner: &Owner, anchor: &Anchor) -> Owner {
    let namespace = anchor.namespace.as_ref().unwrap_or(&owner.namespace).clone();
    Owner { name: anchor.name.clone(), namespace, ..owner.clone() }
}

/// Each Secret that `anchor` names: its field, its file and its key.
fn anchor_items(anchor: &Anchor) -> Vec<(&'static str, &'static str, Item)> {
    let references = [
        ("anchor.apiKeySecretRef", API_KEY, &anchor.api_key_secret_ref),
        ("anchor.caSecretRef", AUTHORITIES, &anchor.ca_secret_ref),
    ];
    let named = references.into_iter().filter_map(|(field, file, reference)| {
        Some((field, file, Item::named(reference.as_ref()?, file)))
    });
    named.collect()
}

fn key_item(zk: &Zk) -> Item {
    Item::named(&zk.verification_key_secret_ref, VERIFICATION_KEY)
}

fn certificate(peer: &Peer) -> String {
    format!("peer-{}.crt", peer.name)
}
