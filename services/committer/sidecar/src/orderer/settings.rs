//! Loads and checks the `orderer` settings.

use std::{fs, io, path::Path, sync::Arc};

use selvage_client::deliver::Request;
use selvage_config as config;
use selvage_identity::Signer;
use selvage_ledger::{BlockNumber, block};
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;
use selvage_telemetry::Causes;

use crate::{Blocks, Error};

const CONFIG_BLOCK_KEY: &str = "orderer.latest-known-config-block-path";

/// The `orderer` settings, together with the signing identity and the config block that they name.
pub(crate) struct Orderers {
    pub(super) settings: config::Orderer,
    /// Whether to check for a source that withholds blocks.
    pub(super) detects_withholding: bool,
    /// The identity that the files held at the start.
    first_signer: Option<Arc<Signer>>,
    /// The config block that the settings name. The chain must contain this block.
    pub(super) pinned: Option<Block>,
}

impl Orderers {
    /// Loads the files that `settings` name. Fails unless the settings say where the orderers are
    /// and agree with the chain in `ledger`. Performs blocking I/O.
    pub(crate) fn load(settings: config::Orderer, ledger: &dyn Blocks) -> Result<Self, Error> {
        let detects_withholding = match &*settings.fault_tolerance_level.to_uppercase() {
            "" | "BFT" => true,
            "CFT" => false,
            other => {
                let problem = format!("must be BFT or CFT, not {other:?}");
                return Err(Error::setting("orderer.fault-tolerance-level", problem));
            }
        };
        let first_signer = (settings.identity.msp_dir.as_ref())
            .map(|directory| {
                Signer::from_msp_dir(&settings.identity.msp_id, directory).map(Arc::new)
            })
            .transpose()
            .map_err(|error| unusable("orderer.identity.msp-dir", &error))?;
        Request::new("", 0..=0)
            .bound_to(&settings.tls)
            .map_err(|error| unusable("orderer.tls", &error))?;
        let pinned =
            settings.latest_known_config_block_path.as_deref().map(config_block).transpose()?;
        let this = Self { settings, detects_withholding, first_signer, pinned };

        match this.pinned.as_ref().map(block::number) {
            Some(number)
                if number.is_within(ledger.height())
                    && match ledger.read(number) {
                        // The chain's own config blocks are never pruned.
                        Err(Error::Pruned(..)) => true,
                        block => this.contradicts(number, &block?),
                    } =>
            {
                let problem = format!(
                    "belongs to another chain than the ledger, whose block {number} differs"
                );
                Err(Error::setting(CONFIG_BLOCK_KEY, problem))
            }
            None if ledger.height() == 0 && this.settings.endpoints.is_empty() => {
                let problem =
                    "or orderer.endpoints must say where the orderers are, as the ledger is empty";
                Err(Error::setting(CONFIG_BLOCK_KEY, problem))
            }
            _ => Ok(this),
        }
    }

    /// Returns the identity that signs requests, if there is one. Like the TLS files, its files are
    /// read for each request, so that they can be replaced while the sidecar runs.
    pub(super) fn signer(&self) -> Option<Arc<Signer>> {
        let config::MspIdentity { msp_id, msp_dir } = &self.settings.identity;
        let current = Signer::from_msp_dir(msp_id, msp_dir.as_ref()?);
        current.map(Arc::new).ok().or_else(|| self.first_signer.clone())
    }

    /// Returns whether the config block in the settings has the number `number`, but other entries
    /// than `block`. This is the only check on block 0, which is unsigned.
    pub(super) fn contradicts(&self, number: BlockNumber, block: &Block) -> bool {
        let pinned = self.pinned.as_ref().filter(|pinned| block::number(pinned) == number);
        pinned.is_some_and(|pinned| block::entries(pinned) != block::entries(block))
    }
}

fn config_block(path: &Path) -> Result<Block, Error> {
    let read = || {
        let block = selvage_proto::decode(fs::read(path)?.into())?;
        ChannelConfig::from_block(&block).map_err(io::Error::other)?;
        Ok(block)
    };
    read().map_err(|error: io::Error| {
        let problem = format!("must name a config block: {}: {}", path.display(), Causes(&error));
        Error::setting(CONFIG_BLOCK_KEY, problem)
    })
}

fn unusable(key: &'static str, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::setting(key, format!("cannot be used: {}", Causes(error)))
}
