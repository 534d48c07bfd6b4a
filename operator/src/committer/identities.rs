//! Chooses the names in the certificate of each of a Committer's components. Listeners use these
//! names to decide which callers to admit.

use kube::ResourceExt;

use super::serving::{self, chain};
use crate::{
    api::CommitterSpec,
    certificates::{self, Leaf},
    context::Context,
    kind::Kind,
    manifest::Builder,
    names::{
        COORDINATOR, HISTORY, ORDERING, OUTCOMES, POSTGRES, QUERY, SEARCHES, SIDECAR, STATE_READS,
        VC, VERIFIER,
    },
    observed::Pod,
    owner::{IDENTITY, Owner},
};

const COMPONENTS: [&str; 7] = [SIDECAR, COORDINATOR, VERIFIER, VC, QUERY, HISTORY, POSTGRES];

/// Returns the certificates to issue: one for each component, and the operator's client
/// certificate.
pub(super) fn leaves(ctx: &Context, builder: Builder, spec: &CommitterSpec) -> Vec<Leaf> {
    let owner = builder.owner;
    let leaf = |component: &str| {
        // The first name becomes the common name, which the trial database compares with the user
        // name.
        let mut names = vec![owner.child(component)];
        let more = names_of(component, builder, spec).into_iter();
        names.extend(more.filter(|name| *name != owner.child(component)));
        Leaf { secret: owner.certificate(component), names }
    };
    let runs = |component: &&str| match *component {
        POSTGRES => spec.database.secret_ref.is_none(),
        HISTORY => serving::searches_for(builder, spec).is_some(),
        _ => true,
    };

    // All pods created by release 0.1.0 mount the Secret that now holds the operator's certificate.
    // It must stay valid for every component's names until the last of those pods is gone.
    let secret = owner.operator_certificate();
    let mut names = vec![secret.clone()];
    let mut pods = COMPONENTS.iter().flat_map(|component| ctx.of_component(Kind::Pod, component));
    if pods.any(|pod| !pod.labels().contains_key(IDENTITY) && !Pod::of(&pod).ended) {
        names.extend(dns_names(builder, spec));
    }
    COMPONENTS.into_iter().filter(runs).map(leaf).chain([Leaf { secret, names }]).collect()
}

/// Returns the names that a certificate needs if all components share it, as with `tls.secretRef`.
pub(super) fn dns_names(builder: Builder, spec: &CommitterSpec) -> Vec<String> {
    certificates::names(
        COMPONENTS.into_iter().flat_map(|component| names_of(component, builder, spec)),
        &spec.common.tls,
    )
}

fn names_of(component: &str, builder: Builder, spec: &CommitterSpec) -> Vec<String> {
    let Builder { owner, operator, .. } = builder;
    // The SubChain calls these components through Services of its own.
    let (chain, service) = match component {
        SIDECAR => (chain(owner, spec), OUTCOMES),
        QUERY => (serving::state_reads_for(builder, spec), STATE_READS),
        HISTORY => {
            let names = |chain: Owner| vec![owner.host(HISTORY), chain.host(SEARCHES)];
            return serving::searches_for(builder, spec).map_or(Vec::new(), names);
        }
        _ => return vec![owner.host(component)],
    };
    let aliases = owner.aliases(component, &operator.cluster_domain).into_iter();
    certificates::names(aliases.chain(chain.map(|chain| chain.host(service))), &spec.common.tls)
}

/// Returns the certificate names that the sidecar or the query pods admit in addition to the
/// Committer's own applications. The SubChain's applications are admitted because they can already
/// read every block.
pub(super) fn callers(component: &str, owner: &Owner, spec: &CommitterSpec) -> Vec<String> {
    let chain = chain(owner, spec);
    let mut names = Vec::from_iter(chain.as_ref().map(Owner::client_certificate));
    if component == SIDECAR {
        names.push(owner.operator_certificate());
        names.extend(chain.iter().flat_map(|chain| [chain.host(ORDERING), owner.host(HISTORY)]));
    }
    names
}
