//! A SubChain's children.

use std::collections::BTreeMap;

use selvage_config::{self as config, Endpoint};
use selvage_rules::Certifier;
use serde_json::json;

use super::{GRPC, ORDERING, backup, links};
use crate::{
    api::{Certification, Rule, SubChainSpec},
    certificates,
    cluster::Kind,
    committer,
    error::Problem,
    manifest::{
        Builder, Manifest, Port,
        network::Callers,
        pod::{DATA, Mount},
        settings,
    },
    owner::{Owner, SOURCE},
    secrets::Item,
};

const METRICS: Port = Port::metrics(2121);
/// The suffix of the headless Service, which names each pod.
const REPLICAS: &str = "replicas";
/// The suffix of the ConfigMap with the UIDs of the pods' claims. A replica that finds another UID
/// there than before knows that its volume was restored from a snapshot.
const CLAIMS: &str = "claims";
/// The suffix of the Service for the sidecars of whichever Committers follow the chain. With it,
/// applying a Committer changes nothing in the chain's pods.
pub(crate) const OUTCOMES: &str = "outcomes";

/// What a spec refers to.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    /// The Secret with the chain's identity.
    pub(crate) identity: String,
    /// The version of what pods read from that Secret.
    pub(crate) identity_version: String,
    pub(crate) api_keys: Item,
    /// The version of the verification key, if there is one.
    pub(crate) zk_key_version: String,
    /// How many pods to run: those wanted, and any that have not yet left the chain.
    pub(crate) pods: u32,
    /// The UID of each pod's claim, by the pod's name.
    pub(crate) claim_uids: BTreeMap<String, String>,
}

pub(crate) fn manifests(
    builder: Builder,
    spec: &SubChainSpec,
    resolved: &Resolved,
) -> Result<Vec<Manifest>, Problem> {
    let file = settings::file(&ordering(builder, spec)?);
    let mut role = (builder.role(ORDERING, &spec.resources, &[GRPC, Port::REST, METRICS], file))
        .with_own_file("SC_ORDERING_VOLUME_NAME_PATH", CLAIMS)
        .draining();
    role.mounts.push(Mount::new(CLAIMS).config_map(&builder.owner.child(CLAIMS)));
    role.mounts.push(Mount::new("identity").secret(&resolved.identity));
    role.mounts.push(builder.rest_mount(&resolved.api_keys));
    role.mounts.extend(links::mount(builder.owner, spec));
    role.versions.extend([resolved.identity_version.clone(), resolved.zk_key_version.clone()]);

    // Replicas must find each other before any of them can be ready.
    let headless = json!({"clusterIP": "None", "publishNotReadyAddresses": true});
    let followers = json!({"selector": {SOURCE: builder.owner.name}});
    let mut manifests = vec![
        claims(builder.owner, &resolved.claim_uids),
        builder.service(REPLICAS, ORDERING, &[GRPC], headless),
        builder.service(OUTCOMES, ORDERING, &[committer::SIDECAR_PORT], followers),
        builder.client_service(ORDERING, &[Port::REST, GRPC], &spec.service),
    ];
    manifests.extend(builder.network_policy(&role, Callers::Clients));
    // A lone pod has no budget, which would stall every drain.
    let quorum = json!({"minAvailable": resolved.pods / 2 + 1});
    manifests.extend((resolved.pods > 1).then(|| builder.budget(ORDERING, quorum)));
    manifests.extend(builder.stateful_set(&role, resolved.pods, &spec.storage, REPLICAS));
    // It comes last, so that a schedule which the API server refuses holds nothing else up.
    let cron_job = |backup| backup::cron_job(builder, spec, backup, &resolved.identity);
    manifests.extend(spec.backup.as_ref().map(cron_job));
    Ok(manifests)
}

pub(super) fn claims(owner: &Owner, uids: &BTreeMap<String, String>) -> Manifest {
    owner.manifest(Kind::ConfigMap, CLAIMS, ORDERING, json!({"data": uids}))
}

fn ordering(builder: Builder, spec: &SubChainSpec) -> Result<config::Ordering, Problem> {
    let batching = &spec.batching;
    let time = |field, text: &str| {
        text.parse().map_err(|why| Problem::new("InvalidSpec", format!("spec.{field}: {why}")))
    };
    let anchor = spec.anchor.as_ref().map(|anchor| links::anchor(builder, anchor));
    let zk = spec.certification.zk.as_ref().map(links::zk).unwrap_or_default();
    // The sidecar of every Committer that follows the chain carries the name of `OUTCOMES`.
    let mut callers = [ORDERING, OUTCOMES].map(|suffix| builder.owner.host(suffix)).to_vec();
    callers.extend(links::peer_names(builder.owner, &spec.peers));
    Ok(config::Ordering {
        server: builder.public_server(GRPC, callers),
        rest: builder.rest_server(),
        monitoring: settings::plain_server(METRICS),
        logging: builder.logging(),
        chain: builder.owner.name.clone(),
        data_path: DATA.into(),
        identity_path: Some(Mount::directory("identity")),
        api_keys_path: builder.api_keys_path(),
        batching: config::Batching {
            block_size: batching.block_size as usize,
            batch_timeout: time("batching.batchTimeout", &batching.batch_timeout)?,
            queue_capacity: batching.queue_capacity as usize,
            ..Default::default()
        },
        certification: config::Certification { zk, ..certification(&spec.certification) },
        anchor: anchor.transpose()?.unwrap_or_default(),
        cross_chain: links::cross_chain(builder, &spec.peers),
        committer: builder.client(OUTCOMES, committer::SIDECAR_PORT),
        cluster: config::Cluster {
            managed: true,
            tls: builder.tls(),
            election_timeout: time("electionTimeout", &spec.election_timeout)?,
            ..Default::default()
        },
        ..Default::default()
    })
}

fn certification(spec: &Certification) -> config::Certification {
    let rule = |rule: &Rule| config::CelRule {
        expression: rule.expression.clone(),
        message: rule.message.clone(),
    };
    config::Certification {
        rules: spec.rules.iter().map(rule).collect(),
        trusted_signers: spec.trusted_signers.clone(),
        signature_required: spec.signature_required,
        ..Default::default()
    }
}

/// Compiles the rules and keys as a pod would. All replicas read one ConfigMap, so a bad rule there
/// would stop any that restarted, whether or not the rollout had reached it.
pub(crate) fn check_certification(spec: &Certification) -> Result<(), Problem> {
    Certifier::new(&certification(spec)).map(drop).map_err(|error| {
        let message = format!("spec.{error}").replacen(".trusted-signers", ".trustedSigners", 1);
        Problem::new("InvalidSpec", message)
    })
}

/// The address by which other replicas know a pod.
pub(super) fn member(owner: &Owner, pod: &str) -> Endpoint {
    Endpoint::new(format!("{pod}.{}", owner.host(REPLICAS)), GRPC.number)
}

/// A wildcard covers the pods, so that scaling needs no new certificate.
pub(super) fn dns_names(builder: Builder) -> Vec<String> {
    let names = builder.owner.aliases(ORDERING, &builder.operator.cluster_domain);
    let pods = format!("*.{}", builder.owner.host(REPLICAS));
    certificates::names(names.into_iter().chain([pods]), builder.spec.tls)
}
