//! Builds pod templates. All of them meet the `restricted` Pod Security profile.

use super::{
    builder::Builder,
    environment::secret_variable,
    mount::{Mount, directory},
};
use crate::{
    api::{Reference, Resources},
    k8s::{IntOrString, Quantity, k8s, meta::ObjectMeta, v1},
    names::{ORDERING, Port},
    owner::{IDENTITY, Labels, labels},
    secret_data::{SecretKey, digest},
};

/// The ID of the image's user, `nonroot`.
const USER: i64 = 65_532;
/// The annotation with a hash of everything that a pod reads only when it starts. A change to any
/// of that changes the pod template, which restarts the pod.
const DIGEST: &str = "selvage.dev/config-digest";

/// The parts of a pod template that differ between components.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodConfig {
    pub(crate) component: String,
    pub(crate) ports: Vec<Port>,
    /// The name and content of the file in the component's ConfigMap, if it has one.
    pub(crate) config_file: Option<(&'static str, String)>,
    pub(crate) mounts: Vec<Mount>,
    /// The versions of the Secrets that the pod reads only when it starts.
    pub(crate) secret_versions: Vec<String>,
    pub(crate) labels: Labels,
    /// The user and group ID, if the image does not run as `nonroot`.
    pub(crate) user: Option<i64>,
    pub(crate) resources: Resources,
    /// The container's image, arguments, environment and probes. The template adds the rest.
    pub(crate) container: v1::Container,
}

impl PodConfig {
    /// Adds an environment variable, unless the container already has it.
    pub(crate) fn add_variable(&mut self, variable: v1::EnvVar) {
        let variables = self.container.env.get_or_insert_default();
        if !variables.contains(&variable) {
            variables.push(variable);
        }
    }

    /// Adds an environment variable from a Secret. The pod restarts when `version` changes.
    pub(crate) fn add_secret_variable(&mut self, name: &str, key: &SecretKey, version: &str) {
        self.secret_versions.push(version.into());
        self.add_variable(secret_variable(name, key));
    }

    /// Makes a deleted pod serve for two more seconds, until every node has stopped sending it new
    /// connections.
    pub(crate) fn drain_before_stop(&mut self) {
        let pre_stop = k8s!(v1::LifecycleHandler { sleep: v1::SleepAction { seconds: 2 } });
        self.container.lifecycle = Some(k8s!(v1::Lifecycle { pre_stop }));
    }

    fn full_container(&self, volume_mounts: Vec<v1::VolumeMount>) -> v1::Container {
        let port = |&Port { name, number }: &Port| {
            k8s!(v1::ContainerPort { name, container_port: i32::from(number), protocol: "TCP" })
        };
        let mut resources = k8s!(v1::ResourceRequirements {
            requests: &self.resources.requests,
            limits: &self.resources.limits
        });
        if self.resources == Resources::default() {
            // docs/reference/performance.md has the measurements behind these sizes.
            let memory = if self.component == ORDERING { "320Mi" } else { "128Mi" };
            let requests = [("cpu", "50m"), ("memory", memory)];
            let requests = requests.map(|(name, amount)| (name.into(), Quantity(amount.into())));
            resources = k8s!(v1::ResourceRequirements { requests: Some(requests.into()) });
        }
        v1::Container {
            name: self.component.clone(),
            ports: Some(self.ports.iter().map(port).collect()),
            volume_mounts: Some(volume_mounts),
            resources: Some(resources),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(k8s!(v1::SecurityContext {
                allow_privilege_escalation: false,
                read_only_root_filesystem: true,
                capabilities: k8s!(v1::Capabilities { drop: ["ALL"] }),
            })),
            ..self.container.clone()
        }
    }
}

/// Returns a probe that requests `path` from the pod's metrics port.
pub(crate) fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> v1::Probe {
    let port = IntOrString::String("metrics".into());
    let http_get = k8s!(v1::HTTPGetAction { path, port });
    k8s!(v1::Probe { http_get, period_seconds, failure_threshold, timeout_seconds: 5 })
}

impl Builder<'_> {
    /// Describes a pod that runs `selvage start <component>` with `settings` as its config file.
    pub(crate) fn service_pod(
        self,
        component: &str,
        resources: &Resources,
        ports: &[Port],
        settings: String,
    ) -> PodConfig {
        k8s!(PodConfig {
            component,
            resources,
            ports: ports.to_vec(),
            config_file: ("config.yaml", settings),
            mounts: Vec::from_iter(
                self.tls_mount(component).into_iter().chain(self.telemetry_mount())
            ),
            labels: labels([(IDENTITY, component)]),
            container: k8s!(v1::Container {
                image: self.operator.image_for(self.spec),
                args: ["start", component, "--config", &(directory("config") + "/config.yaml")],
                env: self.telemetry_variables(),
                startup_probe: probe("/healthz", 1, 600),
                liveness_probe: probe("/healthz", 10, 6),
                readiness_probe: probe("/readyz", 2, 3),
            }),
        })
    }

    /// Returns the pod template for `pod`, with the additional volumes and mounts given.
    pub(super) fn template(
        self,
        pod: &PodConfig,
        (more_volumes, more_mounts): (Vec<v1::Volume>, Vec<v1::VolumeMount>),
    ) -> v1::PodTemplateSpec {
        let options = &self.spec.pod;
        let mut labels = options.labels.clone();
        labels.extend(pod.labels.clone().into_iter().chain(self.owner.labels(&pod.component)));
        let config = pod.config_file.as_ref().map_or("", |(_, content)| content);
        let mut annotations = options.annotations.clone();
        annotations
            .insert(DIGEST.into(), digest(config.to_owned() + &pod.secret_versions.concat()));

        let config = Mount::new("config").config_map(&self.owner.child(&pod.component));
        let projected = pod.mounts.iter().chain(pod.config_file.as_ref().map(|_| &config));
        let (mut volumes, mut mounts): (Vec<_>, Vec<_>) = projected.map(Mount::volume).unzip();
        volumes.push(k8s!(v1::Volume { name: "tmp", empty_dir: Some(Default::default()) }));
        mounts.push(k8s!(v1::VolumeMount { name: "tmp", mount_path: "/tmp" }));

        let user = (!self.operator.platform_user_ids).then(|| pod.user.unwrap_or(USER));
        let secret = |secret: &Reference| v1::LocalObjectReference { name: secret.name.clone() };
        let spec = k8s!(v1::PodSpec {
            containers: vec![pod.full_container([mounts, more_mounts].concat())],
            volumes: [volumes, more_volumes].concat(),
            security_context: k8s!(v1::PodSecurityContext {
                run_as_non_root: true,
                run_as_user: user,
                run_as_group: user,
                fs_group: user,
                fs_group_change_policy: "OnRootMismatch",
                seccomp_profile: k8s!(v1::SeccompProfile { type_: "RuntimeDefault" }),
            }),
            automount_service_account_token: false,
            enable_service_links: false,
            service_account_name: &options.service_account_name,
            image_pull_secrets: Vec::from_iter(options.image_pull_secrets.iter().map(secret)),
            priority_class_name: &options.priority_class_name,
            node_selector: &options.node_selector,
            tolerations: &options.tolerations,
            affinity: self.affinity(&pod.component),
            topology_spread_constraints: self.spread_constraints(&pod.component),
        });
        k8s!(v1::PodTemplateSpec { metadata: k8s!(ObjectMeta { labels, annotations }), spec })
    }

    /// Returns the spec's affinity, plus the default preference for one pod of a component per node.
    ///
    /// The default cannot be a second spread constraint beside the one for zones. The scheduler
    /// scores only nodes that have the labels of all constraints, and some nodes have no zone.
    fn affinity(self, component: &str) -> Option<v1::Affinity> {
        let mut affinity = self.spec.pod.affinity.clone();
        if self.spec.pod.topology_spread_constraints.is_empty() {
            let pod_affinity_term = k8s!(v1::PodAffinityTerm {
                topology_key: "kubernetes.io/hostname",
                label_selector: self.owner.selector(component),
            });
            let term = v1::WeightedPodAffinityTerm { weight: 100, pod_affinity_term };
            affinity.get_or_insert_default().pod_anti_affinity.get_or_insert(k8s!(
                v1::PodAntiAffinity {
                    preferred_during_scheduling_ignored_during_execution: [term]
                }
            ));
        }
        affinity
    }

    /// Returns the spec's spread constraints, or by default a best-effort spread over zones.
    fn spread_constraints(self, component: &str) -> Vec<v1::TopologySpreadConstraint> {
        let mut constraints = self.spec.pod.topology_spread_constraints.clone();
        if constraints.is_empty() {
            constraints.push(k8s!(v1::TopologySpreadConstraint {
                topology_key: "topology.kubernetes.io/zone",
                max_skew: 1,
                when_unsatisfiable: "ScheduleAnyway",
            }));
        }
        for constraint in &mut constraints {
            constraint.label_selector.get_or_insert_with(|| self.owner.selector(component));
        }
        constraints
    }
}
