//! Builds the manifests of a SubChain's children. Nothing here does I/O.

use std::collections::BTreeMap;

use selvage_config::{self as config, Endpoint};
use selvage_rules::Certifier;

use super::{access, archive, backup, checks, links, webhooks, witnesses};
use crate::{
    api::{Certification, Console, Rule, SubChainSpec},
    certificates,
    error::Problem,
    k8s::{IntOrString, k8s, policy::PodDisruptionBudgetSpec, v1},
    manifest::{
        Builder, Callers, DATA, Mount, config_file, directory, path, plain_server,
        pod_name_variable, variable,
    },
    names::{
        HISTORY, ORDERING, ORDERING_KEYS, ORDERING_PORT, OUTCOMES, Port, QUERY, REST_PORT,
        SEARCHES, SEARCHES_PORT, SIDECAR_PORT, STATE_READS, STATE_READS_PORT,
    },
    object::Manifest,
    owner::{COMPONENT, Owner, SERVES, SOURCE, labels},
    secret_data::SecretKey,
};

const METRICS: Port = Port::metrics(2121);
/// The suffix of the headless Service that gives each pod a DNS name.
const REPLICAS: &str = "replicas";
/// The suffix of the ConfigMap that holds the [`Surroundings`]. Changing it restarts no pod.
const CLAIMS: &str = "claims";
/// The entry of that ConfigMap with the number of Committers. The others are named after pods.
const COMMITTERS: &str = "committers";

/// What a replica needs to know about other objects in the cluster, and reads while it runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Surroundings {
    /// The UID of each pod's claim, by the pod's name. If a replica finds that its claim's UID has
    /// changed, it knows that its volume was restored from a snapshot.
    pub(crate) claim_uids: BTreeMap<String, String>,
    /// The number of Committers that follow the chain. If it is 0, clients are told not to wait.
    pub(crate) committers: usize,
}

/// What the operator has looked up for the references in a SubChain's spec.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    /// The version of the identity's entries that pods read only when they start.
    pub(crate) identity_version: String,
    pub(crate) api_keys: SecretKey,
    /// The generated API key with which a backup copies the chain.
    pub(crate) backup_key: SecretKey,
    /// The issuer of the cluster's own tokens, or empty if the spec names no ServiceAccount.
    pub(crate) token_issuer: String,
    /// The version of the zero-knowledge verification key, or empty if there is none.
    pub(crate) zk_key_version: String,
    /// The version of the archive's keys, if there is an archive.
    pub(crate) archive_version: Option<String>,
    /// The number of pods to run: the desired replicas, and any surplus ones that are still Raft
    /// members.
    pub(crate) pods: u32,
    pub(crate) surroundings: Surroundings,
    pub(crate) webhooks: webhooks::Versions,
}

pub(crate) fn manifests(
    builder: Builder,
    spec: &SubChainSpec,
    resolved: &Resolved,
) -> Result<Vec<Manifest>, Problem> {
    let file = config_file(&ordering(builder, spec, resolved)?);
    let ports = [ORDERING_PORT, REST_PORT, METRICS];
    let mut pod = builder.service_pod(ORDERING, &spec.resources, &ports, file);
    pod.drain_before_stop();
    pod.add_variable(pod_name_variable());
    let claim_uid_file = path(CLAIMS, "$(POD_NAME)");
    pod.add_variable(variable("SC_ORDERING_VOLUME_NAME_PATH", claim_uid_file.display()));
    pod.mounts.push(Mount::new(CLAIMS).config_map(&builder.owner.child(CLAIMS)));
    pod.mounts.push(Mount::new("identity").secret(&builder.owner.child(ORDERING_KEYS)));
    pod.mounts.push(builder.rest_mount(&resolved.api_keys));
    pod.mounts.extend(links::mount(builder.owner, spec));
    pod.mounts.extend(access::mount(&spec.access).into_iter().chain(witnesses::mount(spec)));
    pod.secret_versions
        .extend([resolved.identity_version.clone(), resolved.zk_key_version.clone()]);
    pod.secret_versions.extend(resolved.archive_version.clone());
    spec.archive.iter().for_each(|it| archive::connect(&mut pod, it));

    // Replicas must resolve each other's names before any of them can become ready.
    let headless = k8s!(v1::ServiceSpec { cluster_ip: "None", publish_not_ready_addresses: true });
    let sidecars = k8s!(v1::ServiceSpec { selector: labels([(SOURCE, &builder.owner.name)]) });
    let replicas = builder.service(ORDERING, &[ORDERING_PORT], headless);
    let outcomes = builder.service(ORDERING, &[SIDECAR_PORT], sidecars);
    let mut manifests = vec![
        claims(builder.owner, &resolved.surroundings),
        builder.owner.manifest(REPLICAS, ORDERING, replicas),
        builder.owner.manifest(OUTCOMES, ORDERING, outcomes),
        builder.client_service(ORDERING, &[REST_PORT, ORDERING_PORT], &spec.common.service),
    ];
    for (suffix, component, port) in
        [(STATE_READS, QUERY, STATE_READS_PORT), (SEARCHES, HISTORY, SEARCHES_PORT)]
    {
        let selector = labels([(SERVES, &builder.owner.name), (COMPONENT, component)]);
        let service = builder.service(ORDERING, &[port], k8s!(v1::ServiceSpec { selector }));
        manifests.push(builder.owner.manifest(suffix, ORDERING, service));
    }
    manifests.extend(builder.network_policy(&pod, Callers::Clients));
    // A single pod gets no disruption budget, because that would block every drain of its node.
    if resolved.pods > 1 {
        let min_available = IntOrString::Int(resolved.pods.cast_signed() / 2 + 1);
        let quorum = k8s!(PodDisruptionBudgetSpec { min_available });
        manifests.push(builder.disruption_budget(ORDERING, quorum));
    }
    manifests.extend(builder.stateful_set(&pod, resolved.pods, &spec.storage, REPLICAS));
    // The chain does not depend on the remaining children. They come last, so that the others are
    // applied even if the API server refuses one of them.
    let forwarder = |webhook| webhooks::manifests(builder, spec, webhook, &resolved.webhooks);
    manifests.extend(spec.webhooks.iter().flat_map(forwarder));
    let cron_job = |backup| backup::cron_job(builder, spec, backup, &resolved.backup_key);
    manifests.extend(spec.backup.as_ref().map(cron_job));
    manifests.extend(checks::cron_jobs(builder, spec));
    Ok(manifests)
}

/// Returns the ConfigMap that tells the replicas their surroundings.
pub(super) fn claims(owner: &Owner, surroundings: &Surroundings) -> Manifest {
    let mut data = surroundings.claim_uids.clone();
    data.insert(COMMITTERS.into(), surroundings.committers.to_string());
    owner.manifest(CLAIMS, ORDERING, k8s!(v1::ConfigMap { data }))
}

/// Returns the settings of the ordering service.
fn ordering(
    builder: Builder,
    spec: &SubChainSpec,
    resolved: &Resolved,
) -> Result<config::Ordering, Problem> {
    let batching = &spec.batching;
    let time = |field, text: &str| {
        text.parse().map_err(|why| Problem::invalid_spec(format!("spec.{field}: {why}")))
    };
    let anchor = spec.anchor.as_ref().map(|anchor| links::anchor(builder, anchor));
    let zk = spec.certification.zk.as_ref().map(links::zk).unwrap_or_default();
    // The certificate of every sidecar that follows this chain contains the name of the `OUTCOMES`
    // Service.
    let mut callers = [ORDERING, OUTCOMES].map(|suffix| builder.owner.host(suffix)).to_vec();
    callers.extend(links::peer_names(builder.owner, &spec.peers));
    let witness_interval = spec.witness_interval.as_ref().map(|it| time("witnessInterval", it));
    let defaults = config::Ordering::default();
    Ok(config::Ordering {
        server: builder.public_server(ORDERING_PORT, callers),
        rest: builder.rest_server(),
        monitoring: plain_server(METRICS),
        logging: builder.logging(),
        p256_implementation: builder.spec.p256_setting(),
        chain: builder.owner.name.clone(),
        data_path: DATA.into(),
        identity_path: Some(directory("identity").into()),
        api_keys_path: builder.api_keys_path(),
        openid: access::settings(builder.owner, &spec.access, &resolved.token_issuer)?,
        batching: config::Batching {
            block_size: batching.block_size as usize,
            batch_timeout: time("batching.batchTimeout", &batching.batch_timeout)?,
            queue_capacity: batching.queue_capacity as usize,
            ..Default::default()
        },
        certification: config::Certification { zk, ..certification(&spec.certification) },
        erasable: spec.erasable.clone(),
        archive: spec.archive.as_ref().map(archive::settings).transpose()?.unwrap_or_default(),
        anchor: anchor.transpose()?.unwrap_or_default(),
        witnesses: witnesses::settings(spec)?,
        witness_threshold: spec.witness_threshold.unwrap_or(0) as usize,
        witness_interval: witness_interval.transpose()?.unwrap_or(defaults.witness_interval),
        console: console(&spec.console)?,
        cross_chain: links::cross_chain(builder, &spec.peers),
        committer: builder.client(OUTCOMES, SIDECAR_PORT),
        query: builder.client(STATE_READS, STATE_READS_PORT),
        history: builder.client(SEARCHES, SEARCHES_PORT),
        committer_count_path: Some(path(CLAIMS, COMMITTERS)),
        cluster: config::Cluster {
            managed: true,
            tls: builder.tls(),
            election_timeout: time("electionTimeout", &spec.election_timeout)?,
            ..Default::default()
        },
        ..defaults
    })
}

fn console(spec: &Console) -> Result<config::Console, Problem> {
    if let Some(Err(why)) = spec.jaeger_url.as_ref().map(|url| url.parse::<http::Uri>()) {
        return Err(Problem::invalid_spec(format!("spec.console.jaegerURL: {why}")));
    }
    Ok(config::Console { jaeger_url: spec.jaeger_url.clone(), ..Default::default() })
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
        cross_organisation_corrections: spec.cross_organisation_corrections,
        ..Default::default()
    }
}

/// Compiles the rules and parses the signers' keys as a pod would. All replicas share one
/// ConfigMap, so an invalid rule in it would stop any replica that restarts, even one that the
/// rollout has not reached.
pub(crate) fn check_certification(spec: &Certification) -> Result<(), Problem> {
    Certifier::new(&certification(spec)).map(drop).map_err(|error| {
        let message = format!("spec.{error}").replacen(".trusted-signers", ".trustedSigners", 1);
        Problem::invalid_spec(message)
    })
}

/// Returns the address at which the other replicas call a pod.
pub(super) fn member(owner: &Owner, pod: &str) -> Endpoint {
    Endpoint::new(format!("{pod}.{}", owner.host(REPLICAS)), ORDERING_PORT.number)
}

/// Returns the names in the ordering pods' certificate. A wildcard covers the individual pods, so
/// that scaling needs no new certificate.
pub(super) fn dns_names(builder: Builder) -> Vec<String> {
    let names = builder.owner.aliases(ORDERING, &builder.operator.cluster_domain);
    let pods = format!("*.{}", builder.owner.host(REPLICAS));
    certificates::names(names.into_iter().chain([pods]), &builder.spec.tls)
}
