//! Which resources get a pass, and when.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use kube::{
    Client, ResourceExt,
    api::DynamicObject,
    runtime::{Config, applier, controller::Action, reflector::ObjectRef},
};
use selvage_telemetry::trace::{self, Span, SpanExt};
use tokio::{sync::mpsc, time::Instant};
use tracing::Instrument;

use crate::{
    Settings,
    cluster::{Change, Cluster, Kind, Object, Watch},
    committer,
    error::Error,
    metrics,
    owner::owner_label,
    pass::{Context, Pass},
    subchain,
};

/// The most passes at a time for each kind.
const PASSES_MAX: u16 = 4;
/// Joins a burst of changes into one pass.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// Watches wait when this many calls for a pass are unread.
const CALLS_MAX: usize = 256;
/// Long enough for a watch to catch up.
const AFTER_STALE: Duration = Duration::from_millis(300);
const AFTER_FAILURE: Duration = Duration::from_secs(10);
const FAILED: &str = "failed";

type Key = ObjectRef<DynamicObject>;

/// Reconciles the resources of one namespace, or of all, for ever.
pub(crate) async fn run(client: &Client, settings: &Settings, namespace: Option<&str>) {
    let (cluster, watches) = Cluster::new(client.clone(), namespace);
    let context = Arc::new(Context { cluster, client: client.clone(), settings: settings.clone() });
    let (queues, calls): (Vec<_>, Vec<_>) = Kind::RESOURCES
        .into_iter()
        .map(|kind| {
            let (queue, calls) = mpsc::channel(CALLS_MAX);
            ((kind, queue), (kind, calls))
        })
        .unzip();

    let watching = watches.into_iter().map(|watch| follow(watch, &context.cluster, &queues));
    let reconciling = async {
        // A pass over half a view would take what it cannot see for missing.
        for kind in Kind::all() {
            let _ = context.cluster.store(kind).wait_until_ready().await;
        }
        join_all(calls.into_iter().map(|(kind, calls)| serve(kind, calls, &context))).await;
    };
    tokio::join!(join_all(watching), reconciling);
}

async fn follow(mut watch: Watch, cluster: &Cluster, queues: &[(Kind, mpsc::Sender<Key>)]) {
    loop {
        let change = watch.next().await;
        let forget = |object: &DynamicObject| {
            cluster.forget(watch.kind(), object);
            if watch.kind() == Kind::CronJob {
                metrics::backup_due(object, None);
            }
        };
        match &change {
            Change::Changed(_) => {}
            Change::Deleted(object) => forget(object),
            Change::Listed { gone } => gone.iter().for_each(|object| forget(object)),
        }
        for (kind, queue) in queues {
            let resources = cluster.store(*kind).state_filter(|resource| match &change {
                Change::Listed { .. } => true,
                Change::Changed(object) | Change::Deleted(object) => {
                    concerns((watch.kind(), object), (*kind, resource))
                }
            });
            for resource in resources {
                let _ = queue.send(ObjectRef::from_obj_with(&*resource, kind.resource())).await;
            }
        }
    }
}

/// Whether a change to an object calls for a pass over a resource.
fn concerns(
    (object_kind, object): (Kind, &DynamicObject),
    (kind, resource): (Kind, &DynamicObject),
) -> bool {
    if object.metadata.namespace != resource.metadata.namespace {
        return false;
    }
    let belongs_to = |kind: Kind| match Kind::RESOURCES.contains(&object_kind) {
        true => object.metadata.name.as_deref().filter(|_| object_kind == kind),
        false => object.labels().get(owner_label(kind)).map(String::as_str),
    };
    let source = resource.data["spec"]["source"]["subChainRef"]["name"].as_str();
    // What belongs to no resource, such as a user's Secret, may matter to any.
    Kind::RESOURCES.into_iter().all(|kind| belongs_to(kind).is_none())
        || belongs_to(kind) == resource.metadata.name.as_deref()
        || (source.is_some() && belongs_to(Kind::SubChain) == source)
}

async fn serve(kind: Kind, mut calls: mpsc::Receiver<Key>, context: &Arc<Context>) {
    applier(
        |resource, context| reconcile(kind, resource, context).map(Ok::<_, Infallible>).boxed(),
        |_, never, _| match *never {},
        Arc::clone(context),
        context.cluster.store(kind).clone(),
        stream::poll_fn(|task| calls.poll_recv(task)).map(Ok::<_, Infallible>),
        Config::default().concurrency(PASSES_MAX).debounce(DEBOUNCE),
    )
    .for_each(async |_| ())
    .await;
}

async fn reconcile(kind: Kind, resource: Object, context: Arc<Context>) -> Action {
    if resource.metadata.deletion_timestamp.is_some() {
        return Action::await_change();
    }
    let started = Instant::now();
    let span = trace::sample(1).next().and_then(|_| trace::root("operator.reconcile"));
    let parent = span.as_ref().map(Span::trace_context);
    let mut pass = Pass::new(&context, kind, &resource);
    pass.objects.trace = parent;
    let scope = span.clone().unwrap_or_else(Span::none);
    let (result, wait) = make(&mut pass).instrument(scope).await;
    metrics::passed(result, started.elapsed());
    if let Some(span) = span {
        span.text("k8s.namespace.name", &pass.owner.namespace)
            .text("selvage.resource", &format!("{kind}/{}", pass.owner.name))
            .text("selvage.result", result);
        if result == FAILED {
            span.fail("a request failed");
        }
    }
    Action::requeue(wait)
}

/// Makes a pass. Returns a word for how it went, and when the next is due.
async fn make(pass: &mut Pass<'_>) -> (&'static str, Duration) {
    let kind = pass.owner.kind;
    let outcome = match kind {
        Kind::SubChain => subchain::reconcile(pass).await,
        _ => committer::reconcile(pass).await,
    };
    match outcome {
        Ok(wait) => ("done", wait),
        Err(Error::Stale) => ("stale", AFTER_STALE),
        Err(Error::Blocked(_)) => ("blocked", AFTER_FAILURE),
        Err(error) => {
            tracing::warn!("{kind} {}/{}: {error}", pass.owner.namespace, pass.owner.name);
            (FAILED, AFTER_FAILURE)
        }
    }
}
