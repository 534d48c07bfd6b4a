//! One pass over one resource: everything that it can see and do.

use std::{collections::HashMap, time::SystemTime};

use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject},
    runtime::events::{Event, EventType, Recorder},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    Settings,
    api::PAUSED,
    cluster::{Cluster, Kind, Namespace, Object, answered},
    error::{Error, Problem},
    health::Component,
    manifest::{Manifest, workload::AUTOSCALED},
    observed::{Claim, Pod, Workload},
    owner::{COMPONENT, MANAGED_BY, OPERATOR, Owner, owner_label},
    volumes,
};

/// The API server's limit on an Event's note.
const NOTE_BYTES_MAX: usize = 1024;

/// What all passes share.
pub(crate) struct Context {
    pub(crate) cluster: Cluster,
    pub(crate) client: Client,
    pub(crate) settings: Settings,
}

pub(crate) struct Pass<'a> {
    pub(crate) owner: Owner,
    pub(crate) resource: &'a DynamicObject,
    pub(crate) objects: Namespace<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) now: SystemTime,
    /// Why some volume does not have the size asked for.
    pub(crate) volumes: Option<Problem>,
    client: &'a Client,
    /// The children as this pass left them. The watches may not show that yet, and a status built
    /// on them would call the new spec ready.
    applied: HashMap<(Kind, String), Object>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(context: &'a Context, kind: Kind, resource: &'a DynamicObject) -> Self {
        let namespace = resource.metadata.namespace.as_deref().unwrap_or_default();
        let (name, uid) = (resource.name_any(), resource.uid().unwrap_or_default());
        Self {
            owner: Owner { kind, namespace: namespace.into(), name, uid },
            resource,
            objects: context.cluster.within(namespace),
            settings: &context.settings,
            now: SystemTime::now(),
            volumes: None,
            client: &context.client,
            applied: HashMap::new(),
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.resource.annotations().get(PAUSED).is_some_and(|value| value == "true")
    }

    /// Makes the resource's children those in `manifests`.
    pub(crate) async fn apply(&mut self, manifests: Vec<Manifest>) -> Result<(), Error> {
        // Pruning comes first, so that an autoscaler has gone before its pool is resized.
        for kind in Kind::BUILT {
            for child in self.objects.find(kind, |object| self.owns(object)) {
                let name = child.name_any();
                if !manifests.iter().any(|manifest| manifest.kind == kind && manifest.name == name)
                {
                    self.objects.delete(kind, &child, DeleteParams::background()).await?;
                }
            }
        }
        for mut manifest in manifests {
            if manifest.kind == Kind::StatefulSet {
                volumes::grow(self, &mut manifest).await?;
            }
            let child = match self.objects.up_to_date(&manifest) {
                Some(child) => child,
                None => self.write(&manifest).await?,
            };
            self.applied.insert((manifest.kind, manifest.name), child);
        }
        Ok(())
    }

    async fn write(&self, manifest: &Manifest) -> Result<Object, Error> {
        let current = match self.objects.cached(manifest.kind, &manifest.name) {
            Some(current) => Some(current),
            None => self.objects.fetch(manifest.kind, &manifest.name).await?.map(Object::new),
        };
        if let Some(current) = current {
            self.check_ours(manifest.kind, &current)?;
            self.hand_over_replicas(manifest, &current).await?;
        }
        self.objects.apply(manifest).await
    }

    /// Leaving `replicas` out of an apply resets it to 1, unless another manager holds it too.
    async fn hand_over_replicas(
        &self,
        manifest: &Manifest,
        current: &DynamicObject,
    ) -> Result<(), Error> {
        let autoscaled = !manifest.body["metadata"]["annotations"][AUTOSCALED].is_null();
        if !autoscaled || current.annotations().contains_key(AUTOSCALED) {
            return Ok(());
        }
        let replicas = json!({ "spec": { "replicas": current.data["spec"]["replicas"] } });
        let replicas = Manifest::new(manifest.kind, &manifest.name, replicas);
        self.objects.share(replicas, current, "selvage-handover").await
    }

    /// Refuses to take over an object that only happens to have a child's name.
    pub(crate) fn check_ours(&self, kind: Kind, object: &DynamicObject) -> Result<(), Problem> {
        if self.owns(object) || object.labels().get(MANAGED_BY).is_some_and(|by| by == OPERATOR) {
            return Ok(());
        }
        let message = format!(
            "{kind} {:?} was not made by the operator; delete it, or give this {} another name",
            object.name_any(),
            self.owner.kind
        );
        Err(Problem::new("NameTaken", message))
    }

    pub(crate) fn owns(&self, object: &DynamicObject) -> bool {
        let mut owners = object.owner_references().iter();
        owners.any(|owner| owner.uid == self.owner.uid && owner.controller == Some(true))
    }

    /// The workload of one component.
    pub(crate) fn workload(&self, kind: Kind, component: &str) -> Option<Workload> {
        let name = self.owner.child(component);
        let applied = self.applied.get(&(kind, name.clone())).cloned();
        Some(Workload::of(&*applied.or_else(|| self.objects.cached(kind, &name))?))
    }

    pub(crate) fn pods(&self, component: &str) -> Vec<Pod> {
        self.of_component(Kind::Pod, component).iter().map(|pod| Pod::of(pod)).collect()
    }

    pub(crate) fn claims(&self, component: &str) -> Vec<Claim> {
        self.of_component(Kind::Claim, component).into_iter().map(Claim::of).collect()
    }

    /// How one component's pods are doing.
    pub(crate) fn component(&self, kind: Kind, name: &'static str) -> Component {
        let (workload, mut pods) = (self.workload(kind, name), self.pods(name));
        // A Deployment replaces a pod that was evicted or has failed, but does not delete it.
        pods.retain(|pod| kind != Kind::Deployment || !pod.ended);
        Component { name, kind, object: self.owner.child(name), workload, pods }
    }

    pub(crate) fn of_component(&self, kind: Kind, component: &str) -> Vec<Object> {
        self.objects.find(kind, |object| {
            let label = |key| object.labels().get(key).map(String::as_str);
            label(owner_label(self.owner.kind)) == Some(&self.owner.name)
                && label(COMPONENT) == Some(component)
        })
    }

    /// Records an Event about something done.
    pub(crate) async fn tell(&self, reason: &str, note: &str) {
        self.record(EventType::Normal, reason, note).await;
    }

    /// Records an Event, and logs it. One that cannot be recorded stops nothing.
    pub(crate) async fn record(&self, type_: EventType, reason: &str, note: &str) {
        let Owner { kind, namespace, name, .. } = &self.owner;
        tracing::info!("{kind} {namespace}/{name}: {note}");
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note[..note.floor_char_boundary(NOTE_BYTES_MAX)].into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        let mut regarding = self.resource.object_ref(&kind.resource());
        regarding.resource_version = None;
        crate::metrics::wrote("event");
        // A recorder takes an Event for a repeat of any that it sent with that reason, and would
        // show the earlier note in its place.
        let recorder = Recorder::new(self.client.clone(), OPERATOR.into());
        if let Err(error) = answered(recorder.publish(&event, &regarding)).await {
            tracing::debug!("cannot record an Event: {error}");
        }
    }
}

/// A resource's spec. One stored under a looser schema may not have this shape.
pub(crate) fn spec_of<Spec: DeserializeOwned>(resource: &DynamicObject) -> Result<Spec, Problem> {
    Spec::deserialize(&resource.data["spec"]).map_err(|error| {
        let message =
            format!("the spec of {:?} cannot be read: {error}; correct it", resource.name_any());
        Problem::new("InvalidSpec", message)
    })
}

/// The status that the last pass over a resource wrote.
pub(crate) fn status_of<Status: DeserializeOwned + Default>(resource: &DynamicObject) -> Status {
    Status::deserialize(&resource.data["status"]).unwrap_or_default()
}
