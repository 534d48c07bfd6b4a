//! The inputs from which every manifest of a resource is built.

use crate::{api::Common, kind::Typed, object::Manifest, owner::Owner, settings::Settings};

/// Builds the children of one resource. The sibling modules add its methods.
#[derive(Clone, Copy)]
pub(crate) struct Builder<'a> {
    pub(crate) owner: &'a Owner,
    pub(crate) spec: &'a Common,
    pub(crate) operator: &'a Settings,
}

impl Builder<'_> {
    /// Returns the manifest of a child that is named after its component.
    pub(crate) fn child(self, component: &str, object: impl Typed) -> Manifest {
        self.owner.manifest(component, component, object)
    }
}
