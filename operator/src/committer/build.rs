//! A Committer's children.

use selvage_config as config;
use serde_json::json;

use super::{
    COORDINATOR, QUERY, QUERY_PORT, SIDECAR, SIDECAR_PORT, VC, VERIFIER,
    database::{self, Access},
    identities::callers,
    source::Source,
};
use crate::{
    api::{CommitterSpec, Pool, Release},
    manifest::{
        Builder, Manifest, Port,
        network::Callers,
        pod::{DATA, Role},
        settings::{file, plain_server},
    },
    owner::SOURCE,
    secrets::Item,
};

const COORDINATOR_PORT: Port = Port::grpc(9001);
const VERIFIER_PORT: Port = Port::grpc(5001);
const VC_PORT: Port = Port::grpc(6001);

/// What a spec refers to.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    pub(crate) source: Source,
    /// How the VCs reach the database.
    pub(crate) database: Access,
    /// How the query pods do.
    pub(crate) reader: Access,
    pub(crate) api_keys: Item,
}

pub(crate) fn manifests(
    builder: Builder,
    spec: &CommitterSpec,
    resolved: &Resolved,
) -> Vec<Manifest> {
    [
        database::manifests(builder, &spec.database, &resolved.database, &resolved.reader),
        vc(builder, spec, &resolved.database),
        verifier(builder, spec),
        coordinator(builder, spec),
        query(builder, spec, resolved),
        sidecar(builder, spec, &resolved.source),
    ]
    .concat()
}

fn sidecar(builder: Builder, spec: &CommitterSpec, source: &Source) -> Vec<Manifest> {
    let metrics = Port::metrics(2114);
    let settings = file(&config::Sidecar {
        server: builder.public_server(SIDECAR_PORT, callers(SIDECAR, builder.owner, spec)),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        committer: builder.client(COORDINATOR, COORDINATOR_PORT),
        orderer: source.settings.clone(),
        ledger: config::Ledger { path: format!("{DATA}/ledger").into() },
        ..Default::default()
    });
    let mut role =
        builder.role(SIDECAR, &spec.sidecar.resources, &[SIDECAR_PORT, metrics], settings);
    role.mounts.push(source.mount.clone());
    role.versions.push(source.version.clone());
    role.labels
        .extend(spec.source.sub_chain_ref.iter().map(|chain| (SOURCE.into(), chain.name.clone())));

    let mut manifests =
        vec![builder.client_service(SIDECAR, &[SIDECAR_PORT], &spec.sidecar.service)];
    manifests.extend(builder.network_policy(&role, Callers::Clients));
    manifests.extend(builder.stateful_set(&role, 1, &spec.sidecar.storage, SIDECAR));
    manifests
}

fn coordinator(builder: Builder, spec: &CommitterSpec) -> Vec<Manifest> {
    let metrics = Port::metrics(2119);
    let pool = |name, port| config::Client {
        discovery: Some(builder.address(name, port)),
        tls: builder.tls(),
        ..Default::default()
    };
    let settings = file(&config::Coordinator {
        server: builder.internal_server(COORDINATOR_PORT, SIDECAR),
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
    let role = builder.role(
        COORDINATOR,
        &spec.coordinator.resources,
        &[COORDINATOR_PORT, metrics],
        settings,
    );

    let mut manifests =
        vec![builder.service(COORDINATOR, COORDINATOR, &[COORDINATOR_PORT], json!({}))];
    manifests.extend(builder.network_policy(&role, Callers::Components(&[SIDECAR])));
    manifests.extend(builder.singleton(&role));
    manifests
}

fn verifier(builder: Builder, spec: &CommitterSpec) -> Vec<Manifest> {
    let metrics = Port::metrics(2115);
    let settings = file(&config::Verifier {
        server: builder.internal_server(VERIFIER_PORT, COORDINATOR),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        ..Default::default()
    });
    let role =
        builder.role(VERIFIER, &spec.verifier.resources, &[VERIFIER_PORT, metrics], settings);
    workers(builder, &role, &spec.verifier, VERIFIER_PORT)
}

fn vc(builder: Builder, spec: &CommitterSpec, access: &Access) -> Vec<Manifest> {
    let metrics = Port::metrics(2116);
    let settings = file(&config::Vc {
        server: builder.internal_server(VC_PORT, COORDINATOR),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        database: database::settings(builder, &spec.database, VC),
        ..Default::default()
    });
    let role = builder.role(VC, &spec.vc.resources, &[VC_PORT, metrics], settings);
    workers(builder, &database::connect(role, &spec.database, access), &spec.vc, VC_PORT)
}

/// A pool that the coordinator feeds. Its Service is headless, so that each pod gets a stream.
fn workers(builder: Builder, role: &Role, pool: &Pool, port: Port) -> Vec<Manifest> {
    let name = role.component;
    let mut manifests = vec![builder.service(name, name, &[port], json!({"clusterIP": "None"}))];
    manifests.extend(builder.network_policy(role, Callers::Components(&[COORDINATOR])));
    manifests.extend(builder.pool(role, pool));
    manifests
}

fn query(builder: Builder, spec: &CommitterSpec, resolved: &Resolved) -> Vec<Manifest> {
    let metrics = Port::metrics(2117);
    let settings = file(&config::Query {
        server: builder.public_server(QUERY_PORT, callers(QUERY, builder.owner, spec)),
        rest: Some(builder.rest_server()),
        api_keys_path: builder.api_keys_path(),
        monitoring: plain_server(metrics),
        logging: builder.logging(),
        database: database::settings(builder, &spec.database, QUERY),
        ..Default::default()
    });
    let role =
        builder.role(QUERY, &spec.query.resources, &[QUERY_PORT, Port::REST, metrics], settings);
    let mut role = database::connect(role.draining(), &spec.database, &resolved.reader);
    role.mounts.push(builder.rest_mount(&resolved.api_keys));

    let mut manifests =
        vec![builder.client_service(QUERY, &[Port::REST, QUERY_PORT], &spec.service)];
    manifests.extend(builder.network_policy(&role, Callers::Clients));
    manifests.extend(builder.pool(&role, &spec.query));
    manifests
}
