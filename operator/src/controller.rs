//! Decides which resources are reconciled, and when.
//!
//! Each kind of object is watched once, and the controllers for SubChains and for Committers both
//! receive its changes. kube-runtime's shared streams cannot do that here: they work only for types
//! whose kind is known at compile time, and the caches hold untyped objects.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use kube::{
    Client, ResourceExt,
    api::DynamicObject,
    runtime::{
        Config, applier,
        controller::{Action, trigger_with},
        reflector::ObjectRef,
        watcher::Event,
    },
};
use selvage_telemetry::{
    metrics::observe,
    trace::{self, Span},
};
use tokio::{sync::mpsc, time::Instant};
use tracing::Instrument;

use crate::{
    cluster::Cluster,
    committer,
    context::{Context, Shared, source_of},
    error::Error,
    gauges,
    kind::Kind,
    metrics,
    object::Object,
    owner::owner_label,
    settings::Settings,
    subchain,
};

/// The maximum number of concurrent reconciliations for each kind of resource.
const CONCURRENCY: u16 = 4;
/// Changes that arrive within this time of each other cause only one reconciliation.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// The capacity of a controller's queue of changes. The watches wait while it is full.
const QUEUE_CAPACITY: usize = 256;
/// The delay before retrying after a conflict. It gives the cache time to catch up.
const STALE_RETRY: Duration = Duration::from_millis(300);
const FAILURE_RETRY: Duration = Duration::from_secs(10);

/// A change to an object, and the kind of that object.
type Change = (Kind, Event<DynamicObject>);

/// Reconciles the resources of one namespace, or of all namespaces. It never returns.
pub(crate) async fn run(client: &Client, settings: &Settings, namespace: Option<&str>) {
    let (cluster, watches) = Cluster::new(client.clone(), namespace);
    let shared = &Arc::new(Shared { cluster, client: client.clone(), settings: settings.clone() });
    let (to_chains, chains) = mpsc::channel(QUEUE_CAPACITY);
    let (to_committers, committers) = mpsc::channel(QUEUE_CAPACITY);

    let watching = watches.into_iter().map(async |(kind, mut changes)| {
        while let Some(event) = changes.next().await {
            if let Event::Delete(object) = &event {
                shared.cluster.forget(kind, object);
            }
            for queue in [&to_chains, &to_committers] {
                let _ = queue.send((kind, event.clone())).await;
            }
        }
    });
    let reconciling = async {
        // Until every cache is filled, an object that exists could be taken for missing.
        join_all(Kind::ALL.iter().map(|kind| shared.cluster.store(*kind).wait_until_ready())).await;
        let source = Arc::clone(shared);
        let _gauges = observe(move |page| gauges::read(&source, page));
        let chains = control(Kind::SubChain, chains, shared);
        tokio::join!(chains, control(Kind::Committer, committers, shared));
    };
    tokio::join!(join_all(watching), reconciling);
}

/// Runs the controller for one kind of resource.
async fn control(kind: Kind, mut changes: mpsc::Receiver<Change>, shared: &Arc<Shared>) {
    let store = shared.cluster.store(kind);
    let changes = stream::poll_fn(|task| changes.poll_recv(task)).map(Ok::<_, Infallible>);
    let triggers = trigger_with(changes, |change: Change| {
        let affected = store.state_filter(|resource| affects(&change, kind, resource));
        affected.into_iter().map(move |it| ObjectRef::from_obj_with(&*it, kind.resource()))
    });
    applier(
        |resource, shared| reconcile(kind, resource, shared).map(Ok::<_, Infallible>).boxed(),
        |_, never, _| match *never {},
        Arc::clone(shared),
        store.clone(),
        triggers,
        Config::default().concurrency(CONCURRENCY).debounce(DEBOUNCE),
    )
    .for_each(async |_| ())
    .await;
}

/// Returns whether a change requires reconciling `resource`, whose kind is `kind`.
fn affects((object_kind, event): &Change, kind: Kind, resource: &DynamicObject) -> bool {
    // After a kind has been listed again, any of its objects may have changed.
    let (Event::Apply(object) | Event::Delete(object)) = event else { return true };
    if object.metadata.namespace != resource.metadata.namespace {
        return false;
    }
    // Returns the name of the resource of that kind which the object is, or is a child of.
    let belongs_to = |kind: Kind| match Kind::RESOURCES.contains(object_kind) {
        true => object.metadata.name.as_deref().filter(|_| *object_kind == kind),
        false => object.labels().get(owner_label(kind)).map(String::as_str),
    };
    let source = source_of(resource);
    // An object that belongs to no resource, such as a user's Secret, may be used by any of them.
    Kind::RESOURCES.into_iter().all(|kind| belongs_to(kind).is_none())
        || belongs_to(kind) == resource.metadata.name.as_deref()
        || (source.is_some() && belongs_to(Kind::SubChain) == source)
        || (kind == Kind::SubChain && source_of(object) == resource.metadata.name.as_deref())
}

/// Reconciles one resource, records metrics and a span for it, and schedules the next run.
async fn reconcile(kind: Kind, resource: Object, shared: Arc<Shared>) -> Action {
    if resource.metadata.deletion_timestamp.is_some() {
        return Action::await_change();
    }
    let started = Instant::now();
    let span = trace::sample(1).next().and_then(|_| trace::root("operator.reconcile"));
    let mut ctx = Context::new(&shared, kind, &resource);
    ctx.objects.trace = span.as_ref().map(Span::trace_context);
    let scope = span.as_deref().cloned().unwrap_or_else(tracing::Span::none);
    let outcome = match kind {
        Kind::SubChain => subchain::reconcile(&mut ctx).instrument(scope.clone()).await,
        _ => committer::reconcile(&mut ctx).instrument(scope.clone()).await,
    };
    let (result, wait) = match outcome {
        Ok(wait) => ("done", wait),
        Err(Error::Stale) => ("stale", STALE_RETRY),
        Err(Error::Blocked(_)) => ("blocked", FAILURE_RETRY),
        Err(error) => {
            let _entered = scope.enter();
            tracing::warn!("{kind} {}/{}: {error}", ctx.owner.namespace, ctx.owner.name);
            span.iter().for_each(|span| span.fail("a request failed"));
            ("failed", FAILURE_RETRY)
        }
    };
    metrics::count_reconcile(result, started.elapsed());
    if let Some(span) = span {
        span.text("k8s.namespace.name", &ctx.owner.namespace)
            .text("selvage.resource", &format!("{kind}/{}", ctx.owner.name))
            .text("selvage.result", result);
    }
    Action::requeue(wait)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chain_is_reconciled_when_one_of_its_own_committers_comes_or_goes() {
        let object = |name: &str, spec| -> DynamicObject {
            let metadata = json!({"namespace": "n", "name": name});
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
        };
        let committer = object("a", json!({"source": {"subChainRef": {"name": "b"}}}));
        for event in [Event::Apply(committer.clone()), Event::Delete(committer)] {
            let change = (Kind::Committer, event);
            let is_affected = |name| affects(&change, Kind::SubChain, &object(name, json!({})));
            assert_eq!(["a", "b"].map(is_affected), [false, true]);
        }
    }
}
