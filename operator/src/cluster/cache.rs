//! Watches that keep only what a pass reads.
//!
//! Objects stay untyped here, so one that no longer fits its schema cannot stop the watch for all.

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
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

use super::{Kind, Object};
use crate::owner::{MANAGED_BY, OPERATOR};

/// Small pages keep the peak of memory low while a kind is listed.
const PAGE_SIZE: u32 = 50;

/// Keeps the store of one kind up to date.
pub(crate) struct Watch {
    kind: Kind,
    events: BoxStream<'static, watcher::Result<Event<DynamicObject>>>,
    writer: Writer<DynamicObject>,
}

/// What a watch has seen.
pub(crate) enum Change {
    /// An object is new, or has changed. A resource's own status does not count.
    Changed(DynamicObject),
    /// An object has gone.
    Deleted(DynamicObject),
    /// The kind was listed anew, so anything may have changed. No other change tells of those that
    /// went meanwhile.
    Listed { gone: Vec<Object> },
}

impl Watch {
    pub(super) fn new(client: &Client, namespace: Option<&str>, kind: Kind) -> Self {
        let mut config = watcher::Config::default().page_size(PAGE_SIZE);
        // Users' Secrets carry no label of ours, and a change to one matters.
        if !matches!(kind, Kind::SubChain | Kind::Committer | Kind::Secret) {
            config = config.labels(&format!("{MANAGED_BY}={OPERATOR}"));
        }
        let events = match kept(kind) {
            [] => watcher(api(client, namespace, kind), config)
                .map_ok(from_metadata)
                .default_backoff()
                .boxed(),
            _ => watcher(api(client, namespace, kind), config).default_backoff().boxed(),
        };
        Self { kind, events, writer: Writer::new(kind.resource()) }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(super) fn store(&self) -> Store<DynamicObject> {
        self.writer.as_reader()
    }

    /// The next change, which is then already in the store. It retries for ever.
    pub(crate) async fn next(&mut self) -> Change {
        loop {
            let event = match self.events.next().await.expect("a watcher never ends") {
                Ok(event) => event.modify(|object| trim(self.kind, object)),
                Err(error) => {
                    // The server ends a watch that has fallen behind, and the watcher lists anew.
                    if !matches!(&error, watcher::Error::WatchError(status) if status.code == 410) {
                        tracing::warn!("cannot watch {} objects: {}", self.kind, Causes(&error));
                    }
                    continue;
                }
            };
            let ignored = matches!(&event, Event::Apply(new) if self.only_status_changed(new));
            let before = matches!(event, Event::InitDone).then(|| self.store().state());
            self.writer.apply_watcher_event(&event);
            match event {
                Event::Apply(object) if !ignored => return Change::Changed(object),
                Event::Delete(object) => return Change::Deleted(object),
                Event::InitDone => {
                    let mut gone = before.unwrap_or_default();
                    gone.retain(|old| {
                        self.stored(old).is_none_or(|new| new.metadata.uid != old.metadata.uid)
                    });
                    return Change::Listed { gone };
                }
                Event::Apply(_) | Event::Init | Event::InitApply(_) => {}
            }
        }
    }

    /// The stored object of the same name.
    fn stored(&self, object: &DynamicObject) -> Option<Object> {
        self.store().get(&ObjectRef::from_obj_with(object, self.kind.resource()))
    }

    /// Under load every pass finds a new height, so a status that called for a pass would loop.
    fn only_status_changed(&self, new: &DynamicObject) -> bool {
        Kind::RESOURCES.contains(&self.kind)
            && self.stored(new).is_some_and(|old| {
                let (old, new) = (&old.metadata, &new.metadata);
                (&old.uid, old.generation, &old.annotations)
                    == (&new.uid, new.generation, &new.annotations)
            })
    }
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

/// The fields beside its metadata that are read of each kind.
fn kept(kind: Kind) -> &'static [&'static [&'static str]] {
    match kind {
        Kind::SubChain | Kind::Committer => &[&["spec"], &["status"]],
        Kind::Deployment => &[&["spec", "replicas"], &["status"]],
        Kind::StatefulSet => {
            &[&["spec", "replicas"], &["spec", "volumeClaimTemplates"], &["status"]]
        }
        Kind::CronJob | Kind::Job => &[&["status"]],
        Kind::Claim => &[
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

fn trim(kind: Kind, object: &mut DynamicObject) {
    let whole = object.data.take();
    for path in kept(kind) {
        let value = path.iter().fold(&whole, |value, key| &value[key]);
        if !value.is_null() {
            *path.iter().fold(&mut object.data, |slot, key| &mut slot[key]) = value.clone();
        }
    }
    object.types = None;
    object.metadata.managed_fields = None;
    // On a Secret, this annotation holds a copy of the contents.
    if let Some(annotations) =
        object.metadata.annotations.as_mut().filter(|_| !Kind::BUILT.contains(&kind))
    {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}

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
    use futures_util::stream;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_new_list_tells_what_went_while_nobody_watched() {
        let list = |objects: &[(&str, &str)]| {
            let object = |(name, uid): &(&str, &str)| {
                let object = json!({"metadata": {"namespace": "n", "name": name, "uid": uid}});
                Event::InitApply(serde_json::from_value(object).unwrap())
            };
            [vec![Event::Init], objects.iter().map(object).collect(), vec![Event::InitDone]]
                .concat()
        };
        let first = list(&[("kept", "1"), ("deleted", "2"), ("replaced", "3")]);
        let second = list(&[("kept", "1"), ("replaced", "4")]);
        let events = stream::iter([first, second].concat()).map(Ok).boxed();
        let kind = Kind::CronJob;
        let mut watch = Watch { kind, events, writer: Writer::new(kind.resource()) };
        for expected in [vec![], vec!["2", "3"]] {
            let Change::Listed { gone } = watch.next().await else { panic!("no list") };
            let mut uids: Vec<_> =
                gone.iter().filter_map(|it| it.metadata.uid.as_deref()).collect();
            uids.sort();
            assert_eq!(uids, expected);
        }
    }
}
