//! Resolves a Committer's source: the SubChain or the external ordering service that its sidecar
//! follows.

use std::path::PathBuf;

use selvage_config::{self as config, ByteSize, Endpoint, MspIdentity};
use selvage_identity::{
    ChainIdentity,
    file::{self, GENESIS, NAMESPACE, OUTCOME_KEY, READER_CERTIFICATE, READER_KEY},
};

use crate::{
    api::{CommitterSpec, Orderer, SubChainSpec, TlsMode},
    context::{Context, spec_of},
    error::{Problem, Result, STARTING},
    kind::Kind,
    manifest::{Builder, Mount, path},
    names::{API_KEYS_SECRET, ORDERING, ORDERING_PORT, SIDECAR, SIDECAR_KEYS},
    secret_data::{API_KEYS, CA, CERTIFICATE, PRIVATE_KEY, SecretKey, digest},
    subchain::identity::secret_name,
};

const MOUNT: &str = "orderer";
const BLOCK: &str = "config.block";

/// The settings and files with which a sidecar fetches its chain's blocks.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) settings: config::Orderer,
    pub(crate) mount: Mount,
    /// The version of the files that the sidecar reads only when it starts.
    pub(crate) version: String,
    /// The API keys of the source, if it is a SubChain.
    pub(crate) api_keys: Option<SecretKey>,
    /// The namespace to which a SubChain writes its events, if its identity names one.
    pub(crate) events_namespace: Option<String>,
    /// The file with a SubChain's outcome key, which may appear only later.
    pub(crate) outcome_key_path: Option<PathBuf>,
    /// How much of the newest blocks a SubChain's pods keep, if it has an archive.
    pub(crate) keep_bytes: Option<ByteSize>,
}

/// Looks up the SubChain or the Secrets that `spec.source` refers to.
pub(super) async fn resolve(
    ctx: &Context<'_>,
    builder: Builder<'_>,
    spec: &CommitterSpec,
) -> Result<Source> {
    match (&spec.source.sub_chain_ref, &spec.source.orderer) {
        (Some(chain), None) => resolve_chain(ctx, builder, &chain.name).await,
        (None, Some(orderer)) => resolve_orderer(ctx, orderer).await,
        _ => Err(Problem::invalid_spec("spec.source needs either subChainRef or orderer").into()),
    }
}

async fn resolve_chain(ctx: &Context<'_>, builder: Builder<'_>, name: &str) -> Result<Source> {
    let Some(chain) = ctx.objects.cached(Kind::SubChain, name) else {
        let message = format!("SubChain {name:?} does not exist in this namespace; apply it");
        return Err(Problem::new("SourceNotFound", message).into());
    };
    let spec: SubChainSpec = spec_of(&chain)?;
    if spec.common.tls.mode != builder.spec.tls.mode {
        let mode = spec.common.tls.mode;
        let message = format!(
            "SubChain {name:?} has tls.mode {mode:?}; recreate this Committer with that mode"
        );
        return Err(Problem::new("TLSModeMismatch", message).into());
    }
    let identity = secret_name(name, &spec.identity_secret_ref);
    let files = ctx.secret(&identity).await?.map(|secret| secret.files()).unwrap_or_default();
    let waiting =
        || Problem::new(STARTING, format!("waiting for SubChain {name:?} to have a genesis block"));
    let version = digest(files.get(GENESIS).ok_or_else(waiting)?);
    let part = ctx.publish_part((SIDECAR_KEYS, SIDECAR), (&identity, &files), &file::COMMITTER);
    part.await?.outdated.map_or(Ok(()), Err)?;
    let events_namespace = files.get(NAMESPACE).map(|id| String::from_utf8_lossy(id).trim().into());
    let source = Source { events_namespace, ..of_chain(builder, name, &spec, version) };
    if builder.spec.tls.mode == TlsMode::Mutual {
        return Ok(source);
    }
    let chain_identity = ChainIdentity::from_files(&files).ok();
    let reader = chain_identity.as_ref().and_then(ChainIdentity::reader).ok_or_else(|| {
        let message = format!(
            "with tls.mode Disabled the sidecar must sign its requests for blocks; put the \
             {READER_CERTIFICATE} and {READER_KEY} of a member of the chain in Secret {identity:?}"
        );
        Problem::new("InvalidIdentity", message)
    })?;
    let mut source = source.signing_as_reader(reader.msp_id(), &builder.owner.child(SIDECAR_KEYS));
    // A rotation of the admin key ends the old reader's access at once. A new pod gets the new
    // reader sooner than the kubelet would refresh the files.
    source.version += &digest(reader.certificate_pem());
    Ok(source)
}

impl Source {
    /// Creates a source that has none of the parts that only a SubChain supplies.
    fn new(settings: config::Orderer, mount: Mount, version: String) -> Self {
        Self {
            settings,
            mount,
            version,
            api_keys: None,
            events_namespace: None,
            outcome_key_path: None,
            keep_bytes: None,
        }
    }

    /// Makes a sidecar that has no client certificate sign its requests as the reader in the Secret
    /// `identity`.
    pub(crate) fn signing_as_reader(mut self, msp_id: &str, identity: &str) -> Self {
        self.settings.identity =
            MspIdentity { msp_id: msp_id.into(), msp_dir: Some(path(MOUNT, "msp")) };
        let mount = (self.mount)
            .key("msp/signcerts/cert.pem", &SecretKey::new(identity, READER_CERTIFICATE))
            .key("msp/keystore/key.pem", &SecretKey::new(identity, READER_KEY));
        Self { mount, ..self }
    }
}

/// Returns the source for a SubChain. The sidecar mounts the chain's genesis block and its outcome
/// key.
pub(crate) fn of_chain(
    builder: Builder,
    name: &str,
    spec: &SubChainSpec,
    version: String,
) -> Source {
    let (chain, part) = (builder.owner.chain(name), builder.owner.child(SIDECAR_KEYS));
    let generated = SecretKey::new(chain.child(API_KEYS_SECRET), API_KEYS);
    let own = spec.common.rest.api_keys_secret_ref.as_ref().map(|own| SecretKey::of(own, API_KEYS));
    Source {
        settings: config::Orderer {
            // The sidecar calls the Service instead of the pods, so that scaling the chain does not
            // restart it.
            endpoints: vec![Endpoint::new(chain.host(ORDERING), ORDERING_PORT.number)],
            latest_known_config_block_path: Some(path(MOUNT, BLOCK)),
            tls: builder.tls(),
            ..Default::default()
        },
        mount: Mount::new(MOUNT)
            .key(BLOCK, &SecretKey::new(&part, GENESIS))
            .optional_key(OUTCOME_KEY, &SecretKey::new(&part, OUTCOME_KEY)),
        version,
        api_keys: Some(own.unwrap_or(generated)),
        events_namespace: None,
        outcome_key_path: Some(path(MOUNT, OUTCOME_KEY)),
        keep_bytes: spec.archive.as_ref().and_then(|it| it.keep_bytes.parse().ok()),
    }
}

async fn resolve_orderer(ctx: &Context<'_>, orderer: &Orderer) -> Result<Source> {
    let block = SecretKey::of(&orderer.config_block_secret_ref, BLOCK);
    let config = ctx.require_key("source.orderer.configBlockSecretRef", &block).await?;
    let msp = &orderer.msp_secret_ref.name;
    let msp = ctx.require("source.orderer.mspSecretRef", msp, &["cert.pem", "key.pem"]).await?;
    if let Some(client) = &orderer.client_certificate_secret_ref {
        let field = "source.orderer.clientCertificateSecretRef";
        ctx.require(field, &client.name, &[CERTIFICATE, PRIVATE_KEY]).await?;
    }
    ctx.check_key("source.orderer.caSecretRef", &orderer.ca_secret_ref, CA).await?;
    Ok(of_orderer(orderer, config.version(&block.key) + &msp.version("cert.pem"))?)
}

/// Returns the source for an external Fabric-X ordering service.
pub(crate) fn of_orderer(orderer: &Orderer, version: String) -> Result<Source, Problem> {
    let endpoints: Result<_, _> = orderer.endpoints.iter().map(|it| it.parse()).collect();
    let endpoints = endpoints
        .map_err(|why| Problem::invalid_spec(format!("spec.source.orderer.endpoints: {why}")))?;
    let msp = &orderer.msp_secret_ref.name;
    let mut mount = Mount::new(MOUNT)
        .key(BLOCK, &SecretKey::of(&orderer.config_block_secret_ref, BLOCK))
        .key("msp/signcerts/cert.pem", &SecretKey::new(msp, "cert.pem"))
        .key("msp/keystore/key.pem", &SecretKey::new(msp, "key.pem"));

    let mut tls = config::Tls::default();
    if orderer.tls {
        tls.mode = config::TlsMode::Tls;
    }
    if let Some(client) = &orderer.client_certificate_secret_ref {
        mount = mount.key_pair(&client.name);
        tls.mode = config::TlsMode::Mtls;
        (tls.cert_path, tls.key_path) =
            (Some(path(MOUNT, CERTIFICATE)), Some(path(MOUNT, PRIVATE_KEY)));
    }
    if let Some(authority) = &orderer.ca_secret_ref {
        mount = mount.key(CA, &SecretKey::of(authority, CA));
        tls.ca_cert_paths.push(path(MOUNT, CA));
    }
    let settings = config::Orderer {
        endpoints,
        latest_known_config_block_path: Some(path(MOUNT, BLOCK)),
        identity: MspIdentity { msp_id: orderer.msp_id.clone(), msp_dir: Some(path(MOUNT, "msp")) },
        tls,
        ..Default::default()
    };
    Ok(Source::new(settings, mount, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sidecar_without_a_certificate_gets_the_readers_key_and_no_other() {
        let source = Source::new(config::Orderer::default(), Mount::new(MOUNT), String::new());
        let Source { settings, mount, .. } = source.signing_as_reader("Selvage", "orders-identity");
        assert_eq!(settings.identity.msp_id, "Selvage");
        assert_eq!(settings.identity.msp_dir, Some(path(MOUNT, "msp")));
        let mounted = format!("{mount:?}");
        let is_mounted = |file: &&str| mounted.contains(&format!("{file:?}"));
        let files = Vec::from_iter(file::ALL.into_iter().filter(is_mounted));
        assert_eq!(files, [READER_CERTIFICATE, READER_KEY]);
    }
}
