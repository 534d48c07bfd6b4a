use std::fmt;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::api::ApiResource;

use crate::api::{Committer, SubChain};

/// A kind of object that the operator watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    SubChain,
    Committer,
    Secret,
    ConfigMap,
    Service,
    NetworkPolicy,
    StatefulSet,
    Deployment,
    Autoscaler,
    DisruptionBudget,
    CronJob,
    Job,
    Pod,
    Claim,
}

impl Kind {
    /// The kinds that users apply.
    pub(crate) const RESOURCES: [Self; 2] = [Self::SubChain, Self::Committer];
    /// The kinds that are built from a spec alone, and deleted once it no longer calls for them.
    pub(crate) const BUILT: [Self; 9] = [
        Self::ConfigMap,
        Self::Service,
        Self::NetworkPolicy,
        Self::StatefulSet,
        Self::Deployment,
        Self::Autoscaler,
        Self::DisruptionBudget,
        Self::CronJob,
        Self::Job,
    ];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::RESOURCES.into_iter().chain(Self::BUILT).chain([Self::Secret, Self::Pod, Self::Claim])
    }

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::SubChain => ApiResource::erase::<SubChain>(&()),
            Self::Committer => ApiResource::erase::<Committer>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::NetworkPolicy => ApiResource::erase::<NetworkPolicy>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::Autoscaler => ApiResource::erase::<HorizontalPodAutoscaler>(&()),
            Self::DisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::CronJob => ApiResource::erase::<CronJob>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::Claim => ApiResource::erase::<PersistentVolumeClaim>(&()),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind)
    }
}
