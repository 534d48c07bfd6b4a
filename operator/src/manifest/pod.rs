//! Pod templates, which all meet the restricted Pod Security profile.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Builder, Manifest, Port};
use crate::{
    api::Resources,
    cluster::Kind,
    owner::{IDENTITY, Labels, labels},
    secrets::{CERTIFICATE, Item, PRIVATE_KEY, digest},
};

/// Where a StatefulSet's pods have their volume.
pub(crate) const DATA: &str = "/var/lib/selvage";
/// The image's user, `nonroot`.
pub(super) const USER: u32 = 65_532;
/// Changes, and so restarts a pod, when something that it reads only at its start does.
const DIGEST: &str = "selvage.dev/config-digest";

/// A read-only directory, made of keys of Secrets and ConfigMaps. The kubelet keeps it up to date.
#[derive(Clone, Debug)]
pub(crate) struct Mount {
    name: &'static str,
    sources: Vec<Value>,
}

impl Mount {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, sources: Vec::new() }
    }

    pub(crate) fn directory(name: &str) -> PathBuf {
        PathBuf::from("/etc/selvage").join(name)
    }

    pub(crate) fn item(self, file: &str, Item { secret, key }: &Item) -> Self {
        self.with(json!({"secret": {"name": secret, "items": [{"key": key, "path": file}]}}))
    }

    /// A file that appears once its Secret does. Pods start without it.
    pub(crate) fn optional_item(self, file: &str, Item { secret, key }: &Item) -> Self {
        let items = [json!({"key": key, "path": file})];
        self.with(json!({"secret": {"name": secret, "items": items, "optional": true}}))
    }

    pub(crate) fn key_pair(self, secret: &str) -> Self {
        let files = [CERTIFICATE, PRIVATE_KEY].into_iter();
        files.fold(self, |mount, file| mount.item(file, &Item::new(secret, file)))
    }

    pub(crate) fn secret(self, name: &str) -> Self {
        self.with(json!({"secret": {"name": name}}))
    }

    pub(crate) fn config_map(self, name: &str) -> Self {
        self.with(json!({"configMap": {"name": name}}))
    }

    fn with(mut self, source: Value) -> Self {
        self.sources.push(source);
        self
    }
}

/// What sets one component's pods apart.
#[derive(Clone, Debug)]
pub(crate) struct Role<'a> {
    pub(crate) component: &'static str,
    pub(crate) resources: &'a Resources,
    pub(crate) ports: Vec<Port>,
    /// The name and content of its one file of settings.
    pub(crate) config: (&'static str, String),
    pub(crate) mounts: Vec<Mount>,
    /// The versions of Secrets that it reads only at its start.
    pub(crate) versions: Vec<String>,
    pub(crate) labels: Labels,
    pub(crate) user: u32,
    /// The container's image, arguments, environment and probes.
    pub(crate) container: Value,
}

impl Role<'_> {
    /// Sets a variable from a Secret, whose value is then in no manifest.
    pub(crate) fn with_secret_variable(mut self, name: &str, item: &Item, version: &str) -> Self {
        let source = json!({"secretKeyRef": {"name": item.secret, "key": item.key}});
        self.versions.push(version.into());
        self.with_variable(json!({"name": name, "valueFrom": source}))
    }

    /// Sets a variable to the path of the file in `mount` that has the pod's name.
    pub(crate) fn with_own_file(self, name: &str, mount: &str) -> Self {
        let path = Mount::directory(mount).join("$(POD_NAME)");
        self.with_variable(pod_name_variable()).with_variable(json!({"name": name, "value": path}))
    }

    fn with_variable(mut self, variable: Value) -> Self {
        let mut variables = self.container["env"].as_array().cloned().unwrap_or_default();
        if !variables.contains(&variable) {
            variables.push(variable);
        }
        self.container["env"] = variables.into();
        self
    }

    /// Keeps a pod serving for a moment after its deletion, until no node sends it new clients.
    pub(crate) fn draining(mut self) -> Self {
        self.container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 2}}});
        self
    }
}

impl<'a> Builder<'a> {
    /// The pods of `selvage start <component>`.
    pub(crate) fn role(
        self,
        component: &'static str,
        resources: &'a Resources,
        ports: &[Port],
        settings: String,
    ) -> Role<'a> {
        let probe = |path, period_seconds, failures| {
            json!({
                "httpGet": {"path": path, "port": "metrics"},
                "periodSeconds": period_seconds,
                "timeoutSeconds": 5,
                "failureThreshold": failures,
            })
        };
        Role {
            component,
            resources,
            ports: ports.into(),
            config: ("config.yaml", settings),
            mounts: self.tls_mount(component).into_iter().chain(self.telemetry_mount()).collect(),
            versions: Vec::new(),
            labels: labels([(IDENTITY, component)]),
            user: USER,
            container: json!({
                "image": self.operator.image_for(self.spec),
                "args": ["start", component, "--config", Mount::directory("config").join("config.yaml")],
                "env": self.telemetry_variables(),
                "startupProbe": probe("/healthz", 1, 600),
                "livenessProbe": probe("/healthz", 10, 6),
                "readinessProbe": probe("/readyz", 2, 3),
            }),
        }
    }

    /// The ConfigMap with a role's settings.
    pub(super) fn config_map(self, role: &Role) -> Manifest {
        let (name, content) = &role.config;
        let body = json!({"data": {*name: content}});
        self.owner.manifest(Kind::ConfigMap, role.component, role.component, body)
    }

    /// A role's pod template, with the claim `data` mounted if it is `stateful`.
    pub(super) fn template(self, role: &Role, stateful: bool) -> Value {
        let options = self.spec.pod;
        let mut labels = options.labels.clone();
        labels.extend(role.labels.clone().into_iter().chain(self.owner.labels(role.component)));
        let mut annotations = options.annotations.clone();
        annotations.insert(DIGEST.into(), digest(role.config.1.clone() + &role.versions.concat()));

        let config = Mount::new("config").config_map(&self.owner.child(role.component));
        let (mut volumes, mut mounts): (Vec<_>, Vec<_>) = (role.mounts.iter().chain([&config]))
            .map(|Mount { name, sources }| {
                let volume =
                    json!({"name": name, "projected": {"defaultMode": 0o440, "sources": sources}});
                (
                    volume,
                    json!({"name": name, "mountPath": Mount::directory(name), "readOnly": true}),
                )
            })
            .unzip();
        volumes.push(json!({"name": "tmp", "emptyDir": {}}));
        mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
        mounts.extend(stateful.then(|| json!({"name": "data", "mountPath": DATA})));

        let user = (!self.operator.platform_user_ids).then_some(role.user);
        json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "containers": [container(role, mounts)],
                "volumes": volumes,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": user,
                    "runAsGroup": user,
                    "fsGroup": user,
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "serviceAccountName": options.service_account_name,
                "imagePullSecrets": options.image_pull_secrets,
                "priorityClassName": options.priority_class_name,
                "nodeSelector": options.node_selector,
                "tolerations": options.tolerations,
                "affinity": self.affinity(role.component),
                "topologySpreadConstraints": self.spread(role.component),
            },
        })
    }

    /// By default a component's pods avoid each other's nodes. A second spread constraint would not
    /// do: the scheduler scores only nodes that have every constraint's label, and some have no zone.
    fn affinity(self, component: &str) -> Value {
        let mut affinity = json!(self.spec.pod.affinity);
        if self.spec.pod.topology_spread_constraints.is_empty()
            && affinity["podAntiAffinity"].is_null()
        {
            let term = json!({
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": self.owner.selector(component)},
            });
            affinity["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"weight": 100, "podAffinityTerm": term}]);
        }
        affinity
    }

    fn spread(self, component: &str) -> Vec<Value> {
        let best_effort =
            |key| json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"});
        let mut constraints: Vec<_> = match self.spec.pod.topology_spread_constraints.as_slice() {
            [] => vec![best_effort("topology.kubernetes.io/zone")],
            given => given.iter().map(|constraint| json!(constraint)).collect(),
        };
        for constraint in constraints.iter_mut().filter(|given| given["labelSelector"].is_null()) {
            constraint["labelSelector"] = json!({"matchLabels": self.owner.selector(component)});
        }
        constraints
    }
}

/// `POD_NAME`, which later variables can use.
pub(super) fn pod_name_variable() -> Value {
    json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
}

fn container(role: &Role, mounts: Vec<Value>) -> Value {
    let mut container = role.container.clone();
    let port =
        |port: &Port| json!({"name": port.name, "containerPort": port.number, "protocol": "TCP"});
    container["name"] = json!(role.component);
    container["ports"] = role.ports.iter().map(port).collect();
    container["volumeMounts"] = json!(mounts);
    container["resources"] = match *role.resources == Resources::default() {
        true => json!({"requests": {"cpu": "50m", "memory": "128Mi"}}),
        false => json!(role.resources),
    };
    container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    container["securityContext"] = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    container
}
