//! The chain that a Committer follows.

use selvage_config::{self as config, Endpoint, MspIdentity};
use selvage_identity::file::GENESIS;

use crate::{
    api::{CommitterSpec, Orderer, SubChainSpec, TlsMode},
    cluster::Kind,
    error::{Error, Problem},
    health::STARTING,
    manifest::{Builder, pod::Mount, settings::path},
    owner::Owner,
    pass::{Pass, spec_of},
    secrets::{API_KEYS, AUTHORITIES, CERTIFICATE, Item, PRIVATE_KEY, digest},
    subchain,
};

const MOUNT: &str = "orderer";
const BLOCK: &str = "config.block";

/// How a sidecar follows its chain.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) settings: config::Orderer,
    pub(crate) mount: Mount,
    /// The version of what the sidecar reads only at its start.
    pub(crate) version: String,
    /// A SubChain's API keys.
    pub(crate) api_keys: Option<Item>,
}

pub(super) async fn resolve(
    pass: &Pass<'_>,
    builder: Builder<'_>,
    spec: &CommitterSpec,
) -> Result<Source, Error> {
    match (&spec.source.sub_chain_ref, &spec.source.orderer) {
        (Some(chain), None) => resolve_chain(pass, builder, &chain.name).await,
        (None, Some(orderer)) => resolve_orderer(pass, orderer).await,
        _ => Err(Problem::new(
            "InvalidSpec",
            "set exactly one of subChainRef and orderer in spec.source",
        )
        .into()),
    }
}

async fn resolve_chain(pass: &Pass<'_>, builder: Builder<'_>, name: &str) -> Result<Source, Error> {
    let Some(chain) = pass.objects.cached(Kind::SubChain, name) else {
        let message = format!("SubChain {name:?} does not exist in this namespace; apply it");
        return Err(Problem::new("SourceNotFound", message).into());
    };
    let spec: SubChainSpec = spec_of(&chain)?;
    if spec.tls.mode != builder.spec.tls.mode {
        let mode = if spec.tls.mode == TlsMode::Mutual { "Mutual" } else { "Disabled" };
        let message = format!(
            "SubChain {name:?} has tls.mode {mode}; apply this Committer anew with the same"
        );
        return Err(Problem::new("TLSModeMismatch", message).into());
    }
    let identity = subchain::identity::secret_name(name, &spec);
    let genesis = pass.secret(&identity).await?.and_then(|secret| secret.files().remove(GENESIS));
    let waiting =
        || Problem::new(STARTING, format!("waiting for SubChain {name:?} to have its block 0"));
    let version = digest(genesis.ok_or_else(waiting)?);
    Ok(of_chain(builder, name, &spec, version))
}

/// The sidecar gets the chain's block 0, and none of its keys.
pub(crate) fn of_chain(
    builder: Builder,
    name: &str,
    spec: &SubChainSpec,
    version: String,
) -> Source {
    let chain = Owner { name: name.into(), ..builder.owner.clone() };
    let generated = Item::new(chain.child(subchain::API_KEYS), API_KEYS);
    let own = spec.rest.api_keys_secret_ref.as_ref().map(|own| Item::named(own, API_KEYS));
    Source {
        settings: config::Orderer {
            // The Service, not the pods, so that scaling the chain changes nothing here.
            endpoints: vec![Endpoint::new(chain.host(subchain::ORDERING), subchain::GRPC.number)],
            latest_known_config_block_path: Some(path(MOUNT, BLOCK)),
            tls: builder.tls(),
            ..Default::default()
        },
        mount: Mount::new(MOUNT)
            .item(BLOCK, &Item::new(subchain::identity::secret_name(name, spec), GENESIS)),
        version,
        api_keys: Some(own.unwrap_or(generated)),
    }
}

async fn resolve_orderer(pass: &Pass<'_>, orderer: &Orderer) -> Result<Source, Error> {
    let block = Item::named(&orderer.config_block_secret_ref, BLOCK);
    let config = pass.require_item("source.orderer.configBlockSecretRef", &block).await?;
    let msp = &orderer.msp_secret_ref.name;
    let msp = pass.require("source.orderer.mspSecretRef", msp, &["cert.pem", "key.pem"]).await?;
    if let Some(client) = &orderer.client_certificate_secret_ref {
        let field = "source.orderer.clientCertificateSecretRef";
        pass.require(field, &client.name, &[CERTIFICATE, PRIVATE_KEY]).await?;
    }
    if let Some(authority) = &orderer.ca_secret_ref {
        pass.require_item("source.orderer.caSecretRef", &Item::named(authority, AUTHORITIES))
            .await?;
    }
    Ok(of_orderer(orderer, config.version(&block.key) + &msp.version("cert.pem"))?)
}

pub(crate) fn of_orderer(orderer: &Orderer, version: String) -> Result<Source, Problem> {
    let endpoints = orderer
        .endpoints
        .iter()
        .map(|endpoint| endpoint.parse())
        .collect::<Result<_, selvage_config::ParseError>>();
    let endpoints = endpoints.map_err(|why| {
        Problem::new("InvalidSpec", format!("spec.source.orderer.endpoints: {why}"))
    })?;
    let msp = &orderer.msp_secret_ref.name;
    let mut mount = Mount::new(MOUNT)
        .item(BLOCK, &Item::named(&orderer.config_block_secret_ref, BLOCK))
        .item("msp/signcerts/cert.pem", &Item::new(msp, "cert.pem"))
        .item("msp/keystore/key.pem", &Item::new(msp, "key.pem"));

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
        mount = mount.item(AUTHORITIES, &Item::named(authority, AUTHORITIES));
        tls.ca_cert_paths.push(path(MOUNT, AUTHORITIES));
    }
    let settings = config::Orderer {
        endpoints,
        latest_known_config_block_path: Some(path(MOUNT, BLOCK)),
        identity: MspIdentity { msp_id: orderer.msp_id.clone(), msp_dir: Some(path(MOUNT, "msp")) },
        tls,
        ..Default::default()
    };
    Ok(Source { settings, mount, version, api_keys: None })
}
