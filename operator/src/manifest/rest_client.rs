//! Connects a pod that runs a client command to its chain's REST API.

use super::{
    builder::Builder,
    mount::{Mount, path},
};
use crate::{
    api::KeyReference,
    names::ORDERING,
    secret_data::{CA, SecretKey},
};

impl Builder<'_> {
    /// Returns the flags that name the chain and its server, and `mount` with the server's CA added.
    /// `url` and `ca` are the spec's replacements for the Service and for the pods' CA.
    pub(crate) fn rest_client(
        self,
        mount: Mount,
        url: &Option<String>,
        ca: &Option<KeyReference>,
    ) -> (Vec<String>, Mount) {
        let with_ca = match ca {
            Some(own) => Some(mount.clone().key(CA, &SecretKey::of(own, CA))),
            None => self.with_rest_ca(&mount).filter(|_| url.is_none()),
        };
        let url = url.clone().unwrap_or_else(|| self.rest_url(ORDERING));
        let mut flags = vec![format!("--chain={}", self.owner.name), format!("--url={url}")];
        flags.extend(with_ca.iter().map(|it| format!("--ca-cert={}", path(it.name, CA).display())));
        (flags, with_ca.unwrap_or(mount))
    }
}
