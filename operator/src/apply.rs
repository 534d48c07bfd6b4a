//! Makes a resource's children match their manifests: creates, updates and prunes them.

use kube::{ResourceExt, api::DeleteParams};

use crate::{
    context::Context,
    error::Result,
    kind::Kind,
    manifest::AUTOSCALED,
    object::{Manifest, Object},
    volumes,
};

impl Context<'_> {
    /// Applies `manifests`, and deletes the resource's children that are not among them.
    pub(crate) async fn apply(&mut self, manifests: Vec<Manifest>) -> Result<()> {
        // Pruning comes first, so that an autoscaler is deleted before its pool is resized.
        for &kind in Kind::ALL.iter().filter(|kind| kind.is_built()) {
            for child in self.objects.find(kind, |object| self.owns(object)) {
                if !manifests.iter().any(|it| it.kind == kind && it.name == child.name_any()) {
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

    async fn write(&self, manifest: &Manifest) -> Result<Object> {
        let current = match self.objects.cached(manifest.kind, &manifest.name) {
            Some(current) => Some(current),
            None => self.objects.fetch(manifest.kind, &manifest.name).await?.map(Object::new),
        };
        if let Some(current) = current {
            self.check_ours(manifest.kind, &current)?;
            // The manifest of an autoscaled pool omits `replicas`. Applying it for the first time
            // would reset the field to 1, unless another field manager owns the field too.
            let is_autoscaled = manifest.body["metadata"]["annotations"].get(AUTOSCALED).is_some();
            if is_autoscaled && !current.annotations().contains_key(AUTOSCALED) {
                self.objects.share_replicas(&current, "selvage-handover").await?;
            }
        }
        self.objects.apply(manifest).await
    }
}
