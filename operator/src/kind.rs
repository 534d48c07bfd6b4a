//! The kinds of Kubernetes object that the operator works with.

use std::fmt;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{Resource, api::ApiResource};
use serde::Serialize;

use crate::api::{Committer, SubChain};

/// The Rust type of the objects of one [`Kind`].
pub(crate) trait Typed: Resource + Serialize {
    const KIND: Kind;
}

/// Declares [`Kind`] with a variant for each listed type, and implements [`Typed`] for the types.
macro_rules! kinds {
    ($($type:ident),*) => {
        /// A kind of object that the operator watches.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Kind { $($type),* }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$type),*];

            /// Returns the API group, version and names of this kind.
            pub(crate) fn resource(self) -> ApiResource {
                match self { $(Self::$type => ApiResource::erase::<$type>(&())),* }
            }
        }

        $(impl Typed for $type { const KIND: Kind = Kind::$type; })*
    };
}

kinds! {
    SubChain, Committer, Secret, ConfigMap, Service, NetworkPolicy, StatefulSet, Deployment,
    HorizontalPodAutoscaler, PodDisruptionBudget, CronJob, Job, Pod, PersistentVolumeClaim
}

impl Kind {
    /// The custom resources, which users apply.
    pub(crate) const RESOURCES: [Self; 2] = [Self::SubChain, Self::Committer];

    /// Returns whether objects of this kind are built from a spec alone. The operator deletes such
    /// an object when the spec no longer needs it.
    pub(crate) fn is_built(self) -> bool {
        let others = [Self::Secret, Self::Pod, Self::PersistentVolumeClaim];
        !Self::RESOURCES.contains(&self) && !others.contains(&self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource().kind)
    }
}
