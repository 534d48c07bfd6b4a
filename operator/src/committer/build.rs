//! Builds the manifests of a Committer's children. Nothing here does I/O.

use selvage_config as config;

use super::{
    database::{self, Credential, Credentials},
    identities::callers,
    serving,
    source::Source,
};
use crate::{
    api::{CommitterSpec, Pool, Release},
    k8s::{k8s, v1::ServiceSpec},
    manifest::{Builder, Callers, PodConfig, config_file, plain_server},
    names::{
        COORDINATOR, HISTORY, ORDERING, Port, QUERY, QUERY_PORT, REST_PORT, SEARCHES_PORT, SIDECAR,
        SIDECAR_PORT, STATE_READS_PORT, VC, VERIFIER,
    },
    object::Manifest,
    owner::{SERVES, SOURCE},
    secret_data::SecretKey,
};

const COORDINATOR_PORT: Port = Port::grpc(9001);
const VERIFIER_PORT: Port = Port::grpc(5001);
const VC_PORT: Port = Port::grpc(6001);

/// What the operator has looked up for the references in a Committer's spec.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub(crate) source: Source,
    pub(crate) ledger: config::Ledger,
    pub(crate) database: Credentials,
    pub(crate) api_keys: SecretKey,
}

pub(crate) fn manifests(builder: Builder, spec: &CommitterSpec, refs: &Resolved) -> Vec<Manifest> {
    [
        database::manifests(builder, &spec.database, &refs.database),
        vc(builder, spec, &refs.database.writer),
        verifier(builder, spec),
        coordinator(builder, spec),
        query(builder, spec, refs),
        sidecar(builder, spec, refs),
        history(builder, spec, refs),
    ]
    .concat()
}

fn sidecar(builder: Builder, spec: &CommitterSpec, resolved: &Resolved) -> Vec<Manifest> {
    let (metrics, source) = (Port::metrics(2114), &resolved.source);
    let settings = config_file(&config::Sidecar {
        server: builder.public_server(SIDECAR_PORT, callers(SIDECAR, builder.owner, spec)),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        committer: builder.client(COORDINATOR, COORDINATOR_PORT),
        orderer: source.settings.clone(),
        ledger: resolved.ledger.clone(),
        outcome_key_path: source.outcome_key_path.clone(),
        ..Default::default()
    });
    let ports = [SIDECAR_PORT, metrics];
    let mut pod = builder.service_pod(SIDECAR, &spec.sidecar.resources, &ports, settings);
    pod.mounts.push(source.mount.clone());
    pod.secret_versions.push(source.version.clone());
    pod.labels
        .extend(spec.source.sub_chain_ref.iter().map(|chain| (SOURCE.into(), chain.name.clone())));

    let mut manifests =
        vec![builder.client_service(SIDECAR, &[SIDECAR_PORT], &spec.sidecar.service)];
    manifests.extend(builder.network_policy(&pod, Callers::Clients));
    manifests.extend(builder.stateful_set(&pod, 1, &spec.sidecar.storage, SIDECAR));
    manifests
}

fn coordinator(builder: Builder, spec: &CommitterSpec) -> Vec<Manifest> {
    let metrics = Port::metrics(2119);
    let pool = |name, port| config::Client {
        discovery: Some(builder.address(name, port)),
        tls: builder.tls(),
        ..Default::default()
    };
    let settings = config_file(&config::Coordinator {
        server: builder.internal_server(COORDINATOR_PORT, builder.owner, SIDECAR),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        verifier: pool(VERIFIER, VERIFIER_PORT),
        validator_committer: pool(VC, VC_PORT),
        release: match spec.release {
            Release::Runs => config::Release::Runs,
            Release::Waves => config::Release::Waves,
        },
        ..Default::default()
    });
    let ports = [COORDINATOR_PORT, metrics];
    let pod = builder.service_pod(COORDINATOR, &spec.coordinator.resources, &ports, settings);

    let service = builder.service(COORDINATOR, &[COORDINATOR_PORT], Default::default());
    let mut manifests = vec![builder.child(COORDINATOR, service)];
    manifests.extend(builder.network_policy(&pod, Callers::Components(&[SIDECAR])));
    manifests.extend(builder.singleton(&pod));
    manifests
}

fn verifier(builder: Builder, spec: &CommitterSpec) -> Vec<Manifest> {
    let metrics = Port::metrics(2115);
    let settings = config_file(&config::Verifier {
        server: builder.internal_server(VERIFIER_PORT, builder.owner, COORDINATOR),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        p256_implementation: spec.common.p256_setting(),
        ..Default::default()
    });
    let ports = [VERIFIER_PORT, metrics];
    let pod = builder.service_pod(VERIFIER, &spec.verifier.resources, &ports, settings);
    workers(builder, &pod, &spec.verifier, VERIFIER_PORT)
}

fn vc(builder: Builder, spec: &CommitterSpec, credential: &Credential) -> Vec<Manifest> {
    let metrics = Port::metrics(2116);
    let settings = config_file(&config::Vc {
        server: builder.internal_server(VC_PORT, builder.owner, COORDINATOR),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        database: database::settings(builder, &spec.database, VC),
        ..Default::default()
    });
    let pod = builder.service_pod(VC, &spec.vc.resources, &[VC_PORT, metrics], settings);
    workers(builder, &database::connect(pod, &spec.database, credential), &spec.vc, VC_PORT)
}

/// Returns the children of the verifier or VC pool. Its Service is headless, so that the
/// coordinator can open a stream to each pod.
fn workers(builder: Builder, pod: &PodConfig, pool: &Pool, port: Port) -> Vec<Manifest> {
    let (name, headless) = (&pod.component, k8s!(ServiceSpec { cluster_ip: "None" }));
    let mut manifests = vec![builder.child(name, builder.service(name, &[port], headless))];
    manifests.extend(builder.network_policy(pod, Callers::Components(&[COORDINATOR])));
    manifests.extend(builder.pool(pod, pool));
    manifests
}

fn query(builder: Builder, spec: &CommitterSpec, resolved: &Resolved) -> Vec<Manifest> {
    let (metrics, chain) = (Port::metrics(2117), serving::state_reads_for(builder, spec));
    let settings = config_file(&config::Query {
        server: builder.public_server(QUERY_PORT, callers(QUERY, builder.owner, spec)),
        rest: Some(builder.rest_server()),
        subchain: chain.as_ref().map(|it| builder.internal_server(STATE_READS_PORT, it, ORDERING)),
        api_keys_path: builder.api_keys_path(),
        namespace: resolved
            .source
            .events_namespace
            .clone()
            .unwrap_or(config::Query::default().namespace),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        database: database::settings(builder, &spec.database, QUERY),
        ..Default::default()
    });
    let ports = [QUERY_PORT, REST_PORT, metrics];
    let pod = builder.service_pod(QUERY, &spec.query.resources, &ports, settings);
    let mut pod = database::connect(pod, &spec.database, &resolved.database.reader);
    if let Some(chain) = chain {
        pod.ports.push(STATE_READS_PORT);
        pod.labels.insert(SERVES.into(), chain.name);
    }
    pod.drain_before_stop();
    pod.mounts.push(builder.rest_mount(&resolved.api_keys));

    let mut manifests =
        vec![builder.client_service(QUERY, &[REST_PORT, QUERY_PORT], &spec.common.service)];
    manifests.extend(builder.network_policy(&pod, Callers::Clients));
    manifests.extend(builder.pool(&pod, &spec.query));
    manifests
}

/// Returns the children of the history pod, if the Committer has one. It has no Service of its own,
/// because only the SubChain calls it.
fn history(builder: Builder, spec: &CommitterSpec, resolved: &Resolved) -> Vec<Manifest> {
    let Some(chain) = serving::searches_for(builder, spec) else { return Vec::new() };
    let (metrics, defaults) = (Port::metrics(2118), config::History::default());
    let settings = config_file(&config::History {
        server: builder.internal_server(SEARCHES_PORT, &chain, ORDERING),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        sidecar: builder.client(SIDECAR, SIDECAR_PORT),
        database: config::Database {
            path: defaults.database.path.clone(),
            ..database::settings(builder, &spec.database, HISTORY)
        },
        namespace: resolved.source.events_namespace.clone().unwrap_or(defaults.namespace.clone()),
        ..defaults
    });
    let ports = [SEARCHES_PORT, metrics];
    let pod = builder.service_pod(HISTORY, &spec.history.resources, &ports, settings);
    let mut pod = database::connect(pod, &spec.database, &resolved.database.history);
    pod.labels.insert(SERVES.into(), chain.name);

    let policy = builder.network_policy(&pod, Callers::Components(&[]));
    policy.into_iter().chain(builder.singleton(&pod)).collect()
}
