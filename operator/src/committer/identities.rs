//! The certificate of each of a Committer's roles. Listeners admit their callers by these names.

use kube::ResourceExt;

use super::{COORDINATOR, POSTGRES, QUERY, SIDECAR, VC, VERIFIER};
use crate::{
    api::CommitterSpec,
    certificates::{self, Leaf},
    cluster::Kind,
    manifest::Builder,
    observed::Pod,
    owner::{IDENTITY, Owner},
    pass::Pass,
    subchain::{ORDERING, build::OUTCOMES},
};

const ROLES: [&str; 6] = [SIDECAR, COORDINATOR, VERIFIER, VC, QUERY, POSTGRES];

/// The certificates of the roles, and the operator's.
pub(super) fn leaves(pass: &Pass, builder: Builder, spec: &CommitterSpec) -> Vec<Leaf> {
    let owner = builder.owner;
    let leaf = |role: &str| {
        // The trial database goes by the common name.
        let mut names = vec![owner.child(role)];
        let more = names_of(role, builder, spec).into_iter();
        names.extend(more.filter(|name| *name != owner.child(role)));
        Leaf { secret: owner.certificate(role), names }
    };
    let runs = |role: &&str| *role != POSTGRES || spec.database.secret_ref.is_none();

    // Pods that release 0.1.0 made all share the Secret that is now the operator's. It keeps every
    // role's names until the last of them has gone.
    let secret = owner.operator_certificate();
    let mut names = vec![secret.clone()];
    let mut pods = ROLES.iter().flat_map(|role| pass.of_component(Kind::Pod, role));
    if pods.any(|pod| !pod.labels().contains_key(IDENTITY) && !Pod::of(&pod).ended) {
        names.extend(dns_names(builder, spec));
    }
    ROLES.into_iter().filter(runs).map(leaf).chain([Leaf { secret, names }]).collect()
}

/// The names that one certificate needs in order to serve every role.
pub(super) fn dns_names(builder: Builder, spec: &CommitterSpec) -> Vec<String> {
    certificates::names(ROLES.into_iter().flat_map(|role| names_of(role, builder, spec)), &spec.tls)
}

fn names_of(role: &str, builder: Builder, spec: &CommitterSpec) -> Vec<String> {
    let Builder { owner, operator, .. } = builder;
    if ![SIDECAR, QUERY].contains(&role) {
        return vec![owner.host(role)];
    }
    let outcomes = chain(owner, spec).filter(|_| role == SIDECAR).map(|chain| chain.host(OUTCOMES));
    let aliases = owner.aliases(role, &operator.cluster_domain);
    certificates::names(aliases.into_iter().chain(outcomes), &spec.tls)
}

/// Who may call the sidecar or the query pods, beside the Committer's own applications. The chain's
/// applications may, since they can read every block anyway.
pub(super) fn callers(role: &str, owner: &Owner, spec: &CommitterSpec) -> Vec<String> {
    let chain = chain(owner, spec);
    let mut names = Vec::from_iter(chain.as_ref().map(Owner::client_certificate));
    if role == SIDECAR {
        names.push(owner.operator_certificate());
        names.extend(chain.map(|chain| chain.host(ORDERING)));
    }
    names
}

fn chain(owner: &Owner, spec: &CommitterSpec) -> Option<Owner> {
    let name = spec.source.sub_chain_ref.as_ref()?.name.clone();
    Some(Owner { kind: Kind::SubChain, name, ..owner.clone() })
}
