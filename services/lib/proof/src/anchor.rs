//! Anchors, which record one chain's head (its newest block) in another chain, called its parent.
//!
//! An anchor includes the signature on the head. So the parent cannot forge an anchor, and a chain
//! that contradicts one has provably signed two histories. A dishonest parent can only omit an
//! anchor.
//!
//! The parent also records the chain's config blocks, once each, because an anchor must stay
//! verifiable if the chain itself is rewritten without them. When a config block replaces the key
//! that signs blocks, a further event retires that key, and no later anchor by it counts.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use prost::Message;
use selvage_event::{ANCHOR_ID_PREFIX, Event, SYSTEM_ENTITY};
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Config, ConfigBlocks, ConfigPath, Genesis, GenesisError, Hex, PathError, ReceiptError,
    config_path::ConfigBlock, signed_block::SignedBlock, text::Base64,
};

/// The type of an anchor's event, which is the name that HieraChain uses.
const EVENT_TYPE: &str = "proof_submission";
const CONFIG_ID_PREFIX: &str = "SYSTEM:anchored-config:";
const RETIREMENT_ID_PREFIX: &str = "SYSTEM:retired-key:";

/// The message that a chain sends to its parent: its newest signed block header, and its config
/// blocks up to there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    sub_chain_name: String,
    genesis: Base64,
    #[serde(default, skip_serializing_if = "ConfigBlocks::is_empty")]
    configs: ConfigBlocks,
    block: SignedBlock,
}

/// A head whose signature has been verified.
#[derive(Clone, Debug)]
pub struct Anchor {
    details: Details,
    path: ConfigPath,
}

/// The `details` of the parent's event for a config block.
#[derive(Serialize, Deserialize)]
struct ConfigDetails {
    genesis_hash: Hex,
    /// The hash of the config block before this one.
    previous_config_hash: Hex,
    config: ConfigBlock,
}

/// The `details` of the parent's event for an anchor.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    /// The chain's name, which is informational. Only `genesis_hash` identifies the chain.
    sub_chain_name: String,
    genesis_hash: Hex,
    /// The hash of the last config block, unless that is block 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    config_hash: Option<Hex>,
    /// The hash of the head block, which covers every entry up to it.
    proof_hash: Hex,
    /// The hash of the head block's stamp, which covers the time of every block up to it.
    stamp_hash: Hex,
    block: SignedBlock,
}

/// The facts from a verified anchor that an audit compares with the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifiedAnchor {
    pub(crate) number: BlockNumber,
    pub(crate) hash: Hex,
    pub(crate) stamp_hash: Hex,
    /// The hash of the previous block, and the hash of that block's stamp.
    pub(crate) previous: [Hex; 2],
    /// The time at which the anchored block was sealed, by the anchored chain's clock.
    pub(crate) sealed: Duration,
    /// The time at which the parent recorded the anchor, by the parent's clock.
    pub(crate) recorded: Duration,
}

/// The reason why a head cannot be anchored.
#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    /// The head's `genesis` is not a valid block 0.
    #[error("`genesis` is not a valid block 0")]
    Genesis(#[from] GenesisError),
    /// The head's `configs` do not follow from its `genesis`.
    #[error("`configs` do not belong to the chain of `genesis`")]
    Configs(#[from] PathError),
    /// The head's `block` is not signed by the chain that `genesis` defines.
    #[error("`block` does not belong to the chain of `genesis`")]
    Block(#[from] ReceiptError),
}

impl Head {
    /// Builds the head from the `newest` block of the chain `name`. Returns `None` for block 0,
    /// which is unsigned.
    pub fn new(name: &str, genesis: &Block, newest: &Block) -> Option<Self> {
        let genesis = Base64(genesis.encode_to_vec().into());
        let (configs, block) = (ConfigBlocks::default(), SignedBlock::of(newest)?);
        Some(Self { sub_chain_name: name.into(), genesis, configs, block })
    }

    /// Adds the config blocks that `path` has up to the head.
    #[must_use]
    pub fn with_configs(self, path: &ConfigPath) -> Self {
        Self { configs: path.through(self.number()).blocks(), ..self }
    }

    /// Returns the name of the head's chain.
    pub fn name(&self) -> &str {
        &self.sub_chain_name
    }

    /// Returns the number of the head's block.
    pub fn number(&self) -> BlockNumber {
        BlockNumber(self.block.number)
    }

    /// Returns the hash of the head's block.
    pub fn hash(&self) -> Hex {
        self.block.hash
    }

    /// Verifies the head's signature against the block 0 and the config blocks that it carries.
    pub fn verify(self) -> Result<Anchor, HeadError> {
        let Self { sub_chain_name, genesis, configs, block } = self;
        let genesis = Genesis::decode(genesis.0)?;
        let path = ConfigPath::verify(&genesis, &configs)?;
        block.verify(&path)?;
        let details = Details {
            sub_chain_name,
            genesis_hash: genesis.hash(),
            config_hash: (!configs.is_empty()).then(|| path.latest().hash()),
            proof_hash: block.hash,
            stamp_hash: block.stamp_hash(),
            block,
        };
        Ok(Anchor { details, path })
    }
}

impl Anchor {
    /// Builds the parent's event, at `time` since the Unix epoch. The event's id is a hash of what
    /// the anchor proves. So each head is recorded only once, and a rewritten head gets a separate
    /// event.
    pub fn event(&self, time: Duration) -> Event {
        let Details { genesis_hash, proof_hash, stamp_hash, .. } = self.details;
        let id = id(ANCHOR_ID_PREFIX, &[&genesis_hash.0, &proof_hash.0, &stamp_hash.0]);
        event(&id, EVENT_TYPE, &self.details, time)
    }

    /// Builds all the events that the parent must hold, in the order in which it must record them:
    /// the config blocks, [the anchor](Self::event), and the retirements of keys.
    pub fn events(&self, time: Duration) -> Vec<Event> {
        let (genesis_hash, name) = (self.details.genesis_hash, &self.details.sub_chain_name);
        let changes = || self.path.configs().zip(self.path.configs().skip(1));
        let configs = changes().filter_map(|(previous, next)| {
            let (previous_config_hash, config) = (previous.hash(), ConfigBlock::of(next.block())?);
            let id = id(CONFIG_ID_PREFIX, &[&genesis_hash.0, &next.hash().0]);
            let details = ConfigDetails { genesis_hash, previous_config_hash, config };
            Some(event(&id, "config_anchored", &details, time))
        });
        let rotations = changes().filter(|(previous, next)| next.replaces_key_of(previous));
        let retirements = rotations.filter_map(|(previous, next)| {
            let details =
                json!({"sub_chain_name": name, "genesis_hash": genesis_hash, "block": next.number().0});
            Some(event(&retirement_id(genesis_hash, previous)?, "key_retired", &details, time))
        });
        configs.chain([self.event(time)]).chain(retirements).collect()
    }

    /// Returns the id of the event that the parent has if the key that signed this head is retired.
    pub fn retirement_id(&self) -> Option<String> {
        let signer = self.path.signer_of(BlockNumber(self.details.block.number));
        retirement_id(self.details.genesis_hash, signer)
    }
}

/// Returns the id of the event that retires the key which signs blocks under `config`.
fn retirement_id(genesis_hash: Hex, config: &Config) -> Option<String> {
    Some(id(RETIREMENT_ID_PREFIX, &[&genesis_hash.0, &config.channel().orderer_key()?]))
}

fn id(prefix: &str, parts: &[&[u8]]) -> String {
    format!("{prefix}{}", Hex(Sha256::digest(parts.concat()).into()))
}

fn event(id: &str, kind: &str, details: &impl Serialize, time: Duration) -> Event {
    let details = serde_json::to_string(details).expect("the details are JSON");
    Event::system(id, kind, &details, time).expect("the details are valid")
}

/// Finds one chain's anchors among the events of its parent.
#[derive(Debug)]
pub struct AnchorFinder {
    genesis_hash: Hex,
    /// The paths that the parent has recorded, by the hash of their last block.
    paths: BTreeMap<Hex, ConfigPath>,
    /// The ids of the events that have retired a key.
    retirements: HashSet<String>,
}

/// The fields of a stored event that are needed to verify an anchor.
#[derive(Deserialize)]
struct Stored<D> {
    details: D,
    timestamp: f64,
}

impl AnchorFinder {
    /// Creates a finder for the chain that starts with `genesis`.
    pub fn new(genesis: &Genesis) -> Self {
        let paths = [(genesis.hash(), ConfigPath::new(genesis))].into();
        Self { genesis_hash: genesis.hash(), paths, retirements: HashSet::new() }
    }

    /// Reads the parent's next event. Returns its anchor, if the chain signed that with a key that
    /// the parent had not retired.
    pub fn find(&mut self, event: &Event) -> Option<VerifiedAnchor> {
        (event.entity == SYSTEM_ENTITY).then_some(())?;
        if event.id.starts_with(RETIREMENT_ID_PREFIX) {
            self.retirements.insert(event.id.clone());
        }
        if let Some(Stored::<ConfigDetails> { details, .. }) = read(event, CONFIG_ID_PREFIX) {
            let mut path = self.paths.get(&details.previous_config_hash)?.clone();
            path.extend(&details.config).ok()?;
            self.paths.entry(path.latest().hash()).or_insert(path);
        }
        let Stored::<Details> { details, timestamp } = read(event, ANCHOR_ID_PREFIX)?;
        let Details { genesis_hash, config_hash, block, .. } = details;
        (genesis_hash == self.genesis_hash).then_some(())?;
        let path = self.paths.get(&config_hash.unwrap_or(genesis_hash))?;
        let retirement = retirement_id(genesis_hash, path.signer_of(BlockNumber(block.number)));
        let is_retired = retirement.is_some_and(|id| self.retirements.contains(&id));
        (!is_retired && block.verify(path).is_ok()).then(|| VerifiedAnchor {
            number: BlockNumber(block.number),
            hash: block.hash,
            stamp_hash: block.stamp_hash(),
            previous: [block.previous_hash, block.previous_stamp_hash],
            sealed: Duration::from_micros(block.time_micros),
            recorded: Duration::try_from_secs_f64(timestamp).unwrap_or(Duration::MAX),
        })
    }
}

/// Parses `event`, if its id starts with `prefix`.
fn read<D: DeserializeOwned>(event: &Event, prefix: &str) -> Option<Stored<D>> {
    event.id.starts_with(prefix).then(|| serde_json::from_slice(&event.json).ok())?
}
