//! Watches each kind of object into a kube-runtime reflector store, trimmed to the fields that the
//! operator reads.
//!
//! The objects are untyped, so that one which no longer fits its schema cannot stop the watch for
//! all the others.

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    api::{DynamicObject, PartialObjectMeta},
    core::DynamicResourceScope,
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, Event, watcher},
    },
};
use selvage_telemetry::Causes;
use serde_json::Value;

use crate::{
    kind::Kind,
    owner::{MANAGED_BY, OPERATOR},
};

/// The number of objects per page of a list. Small pages keep peak memory low.
const PAGE_SIZE: u32 = 50;

/// The changes to the objects of one kind. Each is already in the store when the stream yields it.
/// `InitDone` means that the kind was listed again, so any object may have changed.
pub(crate) type Changes = BoxStream<'static, Event<DynamicObject>>;

/// Returns the store of one kind, and the endless stream that must be polled to keep it up to date.
pub(super) fn watch(
    client: &Client,
    namespace: Option<&str>,
    kind: Kind,
) -> (Store<DynamicObject>, Changes) {
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    // Users' resources and Secrets do not have the operator's label.
    if !matches!(kind, Kind::SubChain | Kind::Committer | Kind::Secret) {
        config = config.labels(&format!("{MANAGED_BY}={OPERATOR}"));
    }
    let events = match cached_fields(kind) {
        [] => watcher(api(client, namespace, kind), config).map_ok(from_metadata).boxed(),
        _ => watcher(api(client, namespace, kind), config).boxed(),
    };
    reflect(kind, events.default_backoff().modify(move |object| trim(kind, object)))
}

fn reflect(
    kind: Kind,
    events: impl Stream<Item = watcher::Result<Event<DynamicObject>>> + Send + 'static,
) -> (Store<DynamicObject>, Changes) {
    let mut writer = Writer::new(kind.resource());
    let store = writer.as_reader();
    let changes = events.map(move |event| match event {
        Ok(event) => store_event(kind, &mut writer, event),
        // The server ends a watch that has fallen behind, and the watcher then lists again.
        Err(watcher::Error::WatchError(status)) if status.code == 410 => Vec::new(),
        Err(error) => {
            tracing::warn!("cannot watch {kind} objects: {}", Causes(&error));
            Vec::new()
        }
    });
    (store, changes.flat_map(stream::iter).boxed())
}

/// Applies a watch event to the store, and returns the changes to report for it.
fn store_event(
    kind: Kind,
    writer: &mut Writer<DynamicObject>,
    event: Event<DynamicObject>,
) -> Vec<Event<DynamicObject>> {
    let store = writer.as_reader();
    let stored = |it: &DynamicObject| store.get(&ObjectRef::from_obj_with(it, kind.resource()));
    let is_change = match &event {
        // Under load every reconciliation writes a new height to the status. If that triggered
        // another reconciliation, the operator would never rest.
        Event::Apply(new) if Kind::RESOURCES.contains(&kind) => stored(new).is_none_or(|old| {
            let (old, new) = (&old.metadata, &new.metadata);
            (&old.uid, old.generation, &old.annotations)
                != (&new.uid, new.generation, &new.annotations)
        }),
        event => !matches!(event, Event::Init | Event::InitApply(_)),
    };
    // A watcher does not report the objects that were deleted while it was disconnected, so they
    // are found by comparing the store before and after a list.
    let mut deleted = if matches!(event, Event::InitDone) { store.state() } else { Vec::new() };
    writer.apply_watcher_event(&event);
    deleted.retain(|old| stored(old).is_none_or(|new| new.metadata.uid != old.metadata.uid));
    let deletions = deleted.iter().map(|old| Event::Delete((**old).clone()));
    deletions.chain(is_change.then_some(event)).collect()
}

fn api<K>(client: &Client, namespace: Option<&str>, kind: Kind) -> Api<K>
where
    K: Resource<DynamicType = kube::api::ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
        None => Api::all_with(client.clone(), &kind.resource()),
    }
}

/// Returns the paths of the fields that are cached in addition to the metadata. If there are none,
/// only the metadata is watched.
fn cached_fields(kind: Kind) -> &'static [&'static [&'static str]] {
    match kind {
        Kind::SubChain | Kind::Committer => &[&["spec"], &["status"]],
        Kind::Deployment => &[&["spec", "replicas"], &["status"]],
        Kind::StatefulSet => {
            &[&["spec", "replicas"], &["spec", "volumeClaimTemplates"], &["status"]]
        }
        Kind::CronJob | Kind::Job => &[&["status"]],
        Kind::PersistentVolumeClaim => &[
            &["spec", "resources"],
            &["status", "phase"],
            &["status", "capacity"],
            &["status", "allocatedResourceStatuses"],
            &["status", "conditions"],
        ],
        Kind::Pod => &[
            &["status", "phase"],
            &["status", "podIP"],
            &["status", "conditions"],
            &["status", "containerStatuses"],
        ],
        _ => &[],
    }
}

/// Removes the parts of `object` that the operator does not read.
fn trim(kind: Kind, object: &mut DynamicObject) {
    let whole = object.data.take();
    for path in cached_fields(kind) {
        let value = path.iter().fold(&whole, |value, key| &value[key]);
        if !value.is_null() {
            *path.iter().fold(&mut object.data, |slot, key| &mut slot[key]) = value.clone();
        }
    }
    object.types = None;
    object.metadata.managed_fields = None;
    // On a Secret, this annotation holds a copy of the secret data.
    if let Some(annotations) = object.metadata.annotations.as_mut().filter(|_| !kind.is_built()) {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

/// Converts an event of a metadata-only watch to the type that the stores hold.
fn from_metadata(event: Event<PartialObjectMeta<DynamicObject>>) -> Event<DynamicObject> {
    let widen = |partial: PartialObjectMeta<DynamicObject>| DynamicObject {
        types: None,
        metadata: partial.metadata,
        data: Value::Null,
    };
    match event {
        Event::Apply(partial) => Event::Apply(widen(partial)),
        Event::Delete(partial) => Event::Delete(widen(partial)),
        Event::InitApply(partial) => Event::InitApply(widen(partial)),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the changes that `events` give, each as its type and the object's UID.
    async fn changes(kind: Kind, events: Vec<Event<DynamicObject>>) -> Vec<String> {
        let describe = |change: Event<DynamicObject>| match change {
            Event::Apply(object) => format!("apply {}", object.metadata.uid.unwrap()),
            Event::Delete(object) => format!("delete {}", object.metadata.uid.unwrap()),
            other => format!("{other:?}"),
        };
        reflect(kind, stream::iter(events).map(Ok)).1.map(describe).collect().await
    }

    fn object(name: &str, uid: &str) -> DynamicObject {
        let object = json!({"metadata": {"namespace": "n", "name": name, "uid": uid}});
        serde_json::from_value(object).unwrap()
    }

    #[tokio::test]
    async fn a_new_list_reports_the_objects_deleted_since_the_last() {
        let list = |objects: &[(&str, &str)]| {
            let objects = objects.iter().map(|(name, uid)| Event::InitApply(object(name, uid)));
            [vec![Event::Init], objects.collect(), vec![Event::InitDone]].concat()
        };
        let first = list(&[("kept", "1"), ("deleted", "2"), ("replaced", "3")]);
        let second = list(&[("kept", "1"), ("replaced", "4")]);
        let mut changes = changes(Kind::CronJob, [first, second].concat()).await;
        changes[1..3].sort();
        assert_eq!(changes, ["InitDone", "delete 2", "delete 3", "InitDone"]);
    }

    #[tokio::test]
    async fn a_new_status_is_a_change_except_on_a_custom_resource() {
        let old = object("a", "1");
        let new_status = old.clone().data(json!({"status": {"height": 2}}));
        let mut new_spec = new_status.clone();
        new_spec.metadata.generation = Some(2);
        let events = [old, new_status, new_spec].map(Event::Apply).to_vec();
        assert_eq!(changes(Kind::SubChain, events.clone()).await.len(), 2);
        assert_eq!(changes(Kind::Pod, events).await.len(), 3);
    }
}
