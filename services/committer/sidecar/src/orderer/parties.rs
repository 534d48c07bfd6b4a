//! Where the orderers are, and how to ask them.

use std::{fs, io, ops::RangeInclusive, path::Path, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use selvage_client::{
    deliver::{self, Request},
    grpc::{self, Channel, Roots},
};
use selvage_config::{self as config, Endpoint};
use selvage_identity::Signer;
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_policy::ChannelConfig;
use selvage_proto::{
    common::{Block, ChannelHeader, HeaderType},
    orderer::{
        SeekInfo, SeekNewest, SeekPosition, seek_info::SeekContentType, seek_position::Type,
    },
};
use selvage_telemetry::Causes;

use super::SUB_CHAIN;
use crate::{Blocks, ChainVerifier, Error};

const CONFIG_BLOCK_KEY: &str = "orderer.latest-known-config-block-path";

/// The `orderer` settings, with their files read.
pub(crate) struct Orderers {
    pub(super) settings: config::Orderer,
    /// Whether to look out for a source that holds blocks back.
    pub(super) watches: bool,
    signer: Option<Arc<Signer>>,
    /// The config block in the settings. The chain must have it.
    pinned: Option<Block>,
}

impl Orderers {
    /// Checks that the settings lead to an orderer, and to the chain in `ledger`. It blocks.
    pub(crate) fn load(settings: config::Orderer, ledger: &dyn Blocks) -> Result<Self, Error> {
        let watches = match &*settings.fault_tolerance_level.to_uppercase() {
            "" | "BFT" => true,
            "CFT" => false,
            other => {
                let problem = format!("must be BFT or CFT, not {other:?}");
                return Err(Error::setting("orderer.fault-tolerance-level", problem));
            }
        };
        let signer = (settings.identity.msp_dir.as_ref())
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
        let this = Self { settings, watches, signer, pinned };

        match this.pinned.as_ref().map(block::number) {
            Some(number)
                if number.is_within(ledger.height())
                    && this.contradicts(number, &ledger.read(number)?) =>
            {
                let problem =
                    format!("is of another chain than the ledger, whose block {number} differs");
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

    /// Whether the settings have other entries for block `number`. Block 0 has no other guard.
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

/// The endpoints that deliver blocks, by the newest config known.
#[derive(Default)]
pub(super) struct Parties {
    /// The block that this config is in.
    config_block: Option<BlockNumber>,
    directions: Directions,
    /// One for each endpoint.
    channels: Vec<Channel>,
}

#[derive(Default, PartialEq)]
struct Directions {
    channel_id: String,
    is_sub_chain: bool,
    /// Each with its party. One without is a party of its own.
    endpoints: Vec<(Option<u32>, Endpoint)>,
    tls_roots: Vec<Bytes>,
}

impl Parties {
    pub(super) fn new(orderers: &Orderers, chain: &ChainVerifier, kept: Option<&Block>) -> Self {
        let mut this = Self::default();
        this.direct(orderers, None);
        for block in orderers.pinned.iter().chain(kept) {
            if let Ok(config) = ChannelConfig::from_block(block) {
                this.learn(orderers, block::number(block), &config);
            }
        }
        this.update(orderers, chain);
        this
    }

    /// Takes the chain's config, if it is the newest. Returns whether the endpoints have changed.
    pub(super) fn update(&mut self, orderers: &Orderers, chain: &ChainVerifier) -> bool {
        chain.governing().is_some_and(|it| self.learn(orderers, it.number, &it.config))
    }

    fn learn(&mut self, orderers: &Orderers, number: BlockNumber, config: &ChannelConfig) -> bool {
        let is_newer = self.config_block < Some(number);
        self.config_block = self.config_block.max(Some(number));
        is_newer && self.direct(orderers, Some(config))
    }

    fn direct(&mut self, orderers: &Orderers, config: Option<&ChannelConfig>) -> bool {
        let config::Orderer { endpoints, tls, .. } = &orderers.settings;
        let endpoints = match config.filter(|_| endpoints.is_empty()) {
            Some(config) => (config.orderer_endpoints().iter().filter(|it| it.deliver))
                .map(|it| (it.party, Endpoint::new(&it.host, it.port)))
                .collect(),
            None => endpoints.iter().map(|endpoint| (None, endpoint.clone())).collect(),
        };
        let directions = Directions {
            channel_id: config.map_or("", ChannelConfig::channel_id).into(),
            is_sub_chain: config.is_some_and(|it| it.consensus_type() == SUB_CHAIN),
            endpoints,
            tls_roots: config.map_or(&[][..], ChannelConfig::orderer_tls_roots).to_vec(),
        };
        if directions == self.directions {
            return false;
        }
        let roots = Roots::default();
        roots.set(&directions.tls_roots);
        let dial =
            |(_, endpoint): &(_, Endpoint)| grpc::dial_trusting(endpoint.clone(), tls, &roots);
        self.channels = directions.endpoints.iter().map(dial).collect();
        self.directions = directions;
        true
    }

    pub(super) fn is_sub_chain(&self) -> bool {
        self.directions.is_sub_chain
    }

    pub(super) fn len(&self) -> usize {
        self.channels.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.channels.is_empty()
    }

    pub(super) fn endpoint(&self, index: usize) -> &Endpoint {
        &self.directions.endpoints[index].1
    }

    /// The endpoints of other parties than that of endpoint `index`.
    pub(super) fn others(&self, index: usize) -> impl Iterator<Item = usize> {
        let party = |index: usize| self.directions.endpoints[index].0.ok_or(index);
        (0..self.len()).filter(move |other| party(*other) != party(index))
    }

    /// Sends endpoint `index` a fresh request, signed and bound to the connection's certificate.
    pub(super) fn ask(
        &self,
        orderers: &Orderers,
        index: usize,
        blocks: RangeInclusive<BlockNumber>,
        adjust: fn(Request) -> Request,
    ) -> deliver::Blocks {
        let mut request =
            adjust(Request::new(&self.directions.channel_id, blocks.start().0..=blocks.end().0));
        if let Some(signer) = orderers.signer.clone() {
            request = request.signed(move |header, data| signer.envelope(header, data));
        }
        self.send(orderers, index, request)
    }

    /// Asks endpoint `index` for the header of its newest block.
    pub(super) fn ask_newest(&self, orderers: &Orderers, index: usize) -> deliver::Blocks {
        let newest = Some(SeekPosition { r#type: Some(Type::Newest(SeekNewest {})) });
        let mut seek = SeekInfo { start: newest, stop: newest, ..SeekInfo::default() };
        seek.set_content_type(SeekContentType::HeaderWithSig);
        let (seek, signer) = (Bytes::from(seek.encode_to_vec()), orderers.signer.clone());
        let seal = move |header: ChannelHeader, _| match signer {
            Some(signer) => signer.envelope(header, seek),
            None => envelope::unsigned(HeaderType::DeliverSeekInfo, &header.channel_id, "", seek),
        };
        self.send(orderers, index, Request::new(&self.directions.channel_id, 0..=0).signed(seal))
    }

    fn send(&self, orderers: &Orderers, index: usize, request: Request) -> deliver::Blocks {
        match request.bound_to(&orderers.settings.tls) {
            Ok(request) => request.ask_orderer(self.channels[index].clone()),
            Err(error) => {
                stream::iter([Err(tonic::Status::from_error(error.into()).into())]).boxed()
            }
        }
    }
}
