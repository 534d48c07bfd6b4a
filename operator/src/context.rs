//! The context of one reconciliation: the resource, the cached objects that belong to it, and the
//! recording of Events.

use std::{collections::HashMap, time::SystemTime};

use kube::{
    Client, Resource, ResourceExt,
    api::DynamicObject,
    runtime::events::{Event, EventType, Recorder},
};
use serde::de::DeserializeOwned;

use crate::{
    api::PAUSED,
    cluster::{Cluster, Namespace, with_timeout},
    error::Problem,
    health::Component,
    kind::Kind,
    object::{Object, uid},
    observed::{Claim, Pod, Workload},
    owner::{COMPONENT, MANAGED_BY, OPERATOR, Owner, owner_label},
    settings::Settings,
};

/// The API server's limit on the length of an Event's note.
const NOTE_BYTES_MAX: usize = 1024;

/// The state that all reconciliations share.
pub(crate) struct Shared {
    pub(crate) cluster: Cluster,
    pub(crate) client: Client,
    pub(crate) settings: Settings,
}

/// One reconciliation of one resource.
pub(crate) struct Context<'a> {
    pub(crate) owner: Owner,
    pub(crate) resource: &'a DynamicObject,
    pub(crate) objects: Namespace<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) now: SystemTime,
    /// Why a volume does not have the requested size, if any does not.
    pub(crate) volumes: Option<Problem>,
    client: &'a Client,
    /// The children as this reconciliation wrote them. The caches may still hold their previous
    /// versions, and a status based on those would report the new spec as ready too early.
    pub(crate) applied: HashMap<(Kind, String), Object>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(shared: &'a Shared, kind: Kind, resource: &'a DynamicObject) -> Self {
        let namespace = resource.metadata.namespace.as_deref().expect("both kinds are namespaced");
        let (name, uid) = (resource.name_any(), uid(resource));
        Self {
            owner: Owner { kind, namespace: namespace.into(), name, uid },
            resource,
            objects: shared.cluster.namespace(namespace),
            settings: &shared.settings,
            now: SystemTime::now(),
            volumes: None,
            client: &shared.client,
            applied: HashMap::new(),
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.resource.annotations().get(PAUSED).is_some_and(|value| value == "true")
    }

    /// Fails if `object` has the name of a child but was not created by the operator.
    pub(crate) fn check_ours(&self, kind: Kind, object: &DynamicObject) -> Result<(), Problem> {
        if self.owns(object) || object.labels().get(MANAGED_BY).is_some_and(|by| by == OPERATOR) {
            return Ok(());
        }
        let message = format!(
            "{kind} {:?} was not created by the operator; delete it, or give this {} another name",
            object.name_any(),
            self.owner.kind
        );
        Err(Problem::new("NameTaken", message))
    }

    /// Returns whether this resource is the controller of `object`.
    pub(crate) fn owns(&self, object: &DynamicObject) -> bool {
        let mut owners = object.owner_references().iter();
        owners.any(|owner| owner.uid == self.owner.uid && owner.controller == Some(true))
    }

    /// Returns the Deployment or StatefulSet of one component.
    pub(crate) fn workload(&self, kind: Kind, component: &str) -> Option<Workload> {
        let name = self.owner.child(component);
        let applied = self.applied.get(&(kind, name.clone())).cloned();
        Some(Workload::of(&*applied.or_else(|| self.objects.cached(kind, &name))?))
    }

    pub(crate) fn pods(&self, component: &str) -> Vec<Pod> {
        self.of_component(Kind::Pod, component).iter().map(|pod| Pod::of(pod)).collect()
    }

    pub(crate) fn claims(&self, component: &str) -> Vec<Claim> {
        self.of_component(Kind::PersistentVolumeClaim, component)
            .into_iter()
            .map(Claim::of)
            .collect()
    }

    /// Returns the workload and the pods of one component.
    pub(crate) fn component(&self, kind: Kind, name: &str) -> Component {
        let (workload, mut pods) = (self.workload(kind, name), self.pods(name));
        // A Deployment replaces a pod that was evicted or has failed, but does not delete it.
        pods.retain(|pod| kind != Kind::Deployment || !pod.ended);
        Component { name: name.into(), kind, object: self.owner.child(name), workload, pods }
    }

    /// Returns the cached objects of one kind that have the labels of one component.
    pub(crate) fn of_component(&self, kind: Kind, component: &str) -> Vec<Object> {
        self.objects.find(kind, |object| {
            let label = |key| object.labels().get(key).map(String::as_str);
            label(owner_label(self.owner.kind)) == Some(&self.owner.name)
                && label(COMPONENT) == Some(component)
        })
    }

    /// Records a Normal Event about an action that the operator has taken.
    pub(crate) async fn event(&self, reason: &str, note: &str) {
        self.record(EventType::Normal, reason, note).await;
    }

    /// Records an Event, and logs it. A failure to record it does not stop the reconciliation.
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
        crate::metrics::count_write("event");
        // Each Event gets a new recorder. A recorder treats an Event as a repeat of an earlier one
        // with the same reason, and would show the earlier note instead.
        let recorder = Recorder::new(self.client.clone(), OPERATOR.into());
        if let Err(error) = with_timeout(recorder.publish(&event, &regarding)).await {
            tracing::debug!("cannot record an Event: {error}");
        }
    }
}

/// Parses a resource's spec. That can fail for a resource that was stored under a looser schema.
pub(crate) fn spec_of<Spec: DeserializeOwned>(resource: &DynamicObject) -> Result<Spec, Problem> {
    Spec::deserialize(&resource.data["spec"]).map_err(|error| {
        let message =
            format!("the spec of {:?} cannot be read: {error}; correct it", resource.name_any());
        Problem::invalid_spec(message)
    })
}

/// Returns the status that the previous reconciliation wrote, or the default if there is none.
/// A status that another release wrote may be unreadable. It counts as absent, and is replaced.
pub(crate) fn status_of<Status: DeserializeOwned + Default>(resource: &DynamicObject) -> Status {
    Status::deserialize(&resource.data["status"]).unwrap_or_default()
}

/// Returns the name of the SubChain that `object` follows, if it is a Committer that follows one.
pub(crate) fn source_of(object: &DynamicObject) -> Option<&str> {
    object.data["spec"]["source"]["subChainRef"]["name"].as_str()
}
