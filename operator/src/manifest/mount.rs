//! Projected volumes, which give a pod entries of Secrets and ConfigMaps as files.

use std::path::PathBuf;

use crate::{
    k8s::{k8s, v1},
    secret_data::{CERTIFICATE, PRIVATE_KEY, SecretKey},
};

/// Returns the directory at which the mount `name` appears in a container.
pub(crate) fn directory(name: &str) -> String {
    format!("/etc/selvage/{name}")
}

/// Returns the path of a file in the mount `name`.
pub(crate) fn path(name: &str, file: &str) -> PathBuf {
    PathBuf::from(directory(name)).join(file)
}

/// A read-only directory in a pod. The kubelet updates its files when their sources change.
#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub(super) name: &'static str,
    sources: Vec<v1::VolumeProjection>,
}

impl Mount {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, sources: Vec::new() }
    }

    /// Adds an entry of a Secret as `file`.
    pub(crate) fn key(self, file: &str, key: &SecretKey) -> Self {
        self.with_key(file, key, None)
    }

    /// Adds an entry of a Secret that need not exist. Pods start without the file, and it appears
    /// when the Secret does.
    pub(crate) fn optional_key(self, file: &str, key: &SecretKey) -> Self {
        self.with_key(file, key, Some(true))
    }

    /// Adds the certificate and the private key of a TLS Secret.
    pub(crate) fn key_pair(self, secret: &str) -> Self {
        let files = [CERTIFICATE, PRIVATE_KEY].into_iter();
        files.fold(self, |mount, file| mount.key(file, &SecretKey::new(secret, file)))
    }

    /// Adds every entry of a Secret.
    pub(crate) fn secret(self, name: &str) -> Self {
        self.with(k8s!(v1::VolumeProjection { secret: k8s!(v1::SecretProjection { name }) }))
    }

    /// Adds every entry of a ConfigMap.
    pub(crate) fn config_map(self, name: &str) -> Self {
        self.with(k8s!(v1::VolumeProjection { config_map: k8s!(v1::ConfigMapProjection { name }) }))
    }

    /// Adds a token of the pod's ServiceAccount as `file`, which the kubelet renews.
    pub(crate) fn service_account_token(self, file: &str) -> Self {
        let service_account_token = k8s!(v1::ServiceAccountTokenProjection { path: file });
        self.with(k8s!(v1::VolumeProjection { service_account_token }))
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Returns the pod's volume, and the container's mount of it.
    pub(super) fn volume(&self) -> (v1::Volume, v1::VolumeMount) {
        let (name, sources) = (self.name, &self.sources);
        let projected = k8s!(v1::ProjectedVolumeSource { default_mode: 0o440, sources });
        let mount = k8s!(v1::VolumeMount { name, mount_path: directory(name), read_only: true });
        (k8s!(v1::Volume { name, projected }), mount)
    }

    fn with_key(self, path: &str, key: &SecretKey, optional: Option<bool>) -> Self {
        let items = [k8s!(v1::KeyToPath { key: &key.key, path })];
        let secret = k8s!(v1::SecretProjection { name: &key.secret, items, optional });
        self.with(k8s!(v1::VolumeProjection { secret }))
    }

    fn with(mut self, source: v1::VolumeProjection) -> Self {
        self.sources.push(source);
        self
    }
}
