//! The orderers' endpoints according to the newest known config, and the Deliver requests that are
//! sent to them.

use std::{ops::RangeInclusive, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use selvage_client::{
    deliver::{self, Request},
    grpc::{self, Channel, Roots},
};
use selvage_config::{self as config, Endpoint};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_policy::ChannelConfig;
use selvage_proto::{
    common::{Block, ChannelHeader, HeaderType},
    orderer::{
        SeekInfo, SeekNewest, SeekPosition, seek_info::SeekContentType, seek_position::Type,
    },
};

use super::settings::Orderers;
use crate::ChainVerifier;

/// The consensus type in the channel config of a SubChain.
pub(super) const SUB_CHAIN: &str = "selvage";

/// The endpoints that deliver blocks, according to the newest known config.
pub(super) struct Parties {
    pub(super) orderers: Arc<Orderers>,
    /// The number of the block that holds that config.
    config_block: Option<BlockNumber>,
    routing: Routing,
    /// One gRPC channel for each endpoint.
    channels: Vec<Channel>,
}

/// The parts of the config and the settings that say how to reach the orderers.
#[derive(Default, PartialEq)]
struct Routing {
    channel_id: String,
    is_sub_chain: bool,
    /// Each endpoint with the id of its party. An endpoint without an id counts as a party of its
    /// own.
    endpoints: Vec<(Option<u32>, Endpoint)>,
    tls_roots: Vec<Bytes>,
}

impl Parties {
    /// Starts from the newer of the config block in the settings and the `kept` one.
    pub(super) fn new(orderers: &Arc<Orderers>, kept: Option<&Block>) -> Self {
        let (config_block, routing, channels) = Default::default();
        let mut this = Self { orderers: Arc::clone(orderers), config_block, routing, channels };
        this.reroute(None);
        for block in orderers.pinned.iter().chain(kept) {
            if let Ok(config) = ChannelConfig::from_block(block) {
                this.apply_config(block::number(block), &config);
            }
        }
        this
    }

    /// Switches to the chain's active config, if it is newer than the one in use. Returns whether
    /// the connections were replaced.
    pub(super) fn update(&mut self, chain: &ChainVerifier) -> bool {
        chain.active_config().is_some_and(|it| self.apply_config(it.number, &it.config))
    }

    fn apply_config(&mut self, number: BlockNumber, config: &ChannelConfig) -> bool {
        let is_newer = self.config_block < Some(number);
        self.config_block = self.config_block.max(Some(number));
        is_newer && self.reroute(Some(config))
    }

    /// Replaces the connections if `config` changes how the orderers are reached, and returns
    /// whether it did.
    fn reroute(&mut self, config: Option<&ChannelConfig>) -> bool {
        let config::Orderer { endpoints, tls, .. } = &self.orderers.settings;
        let endpoints = match config.filter(|_| endpoints.is_empty()) {
            Some(config) => (config.orderer_endpoints().iter().filter(|it| it.deliver))
                .map(|it| (it.party, Endpoint::new(&it.host, it.port)))
                .collect(),
            None => endpoints.iter().map(|endpoint| (None, endpoint.clone())).collect(),
        };
        let routing = Routing {
            channel_id: config.map_or("", ChannelConfig::channel_id).into(),
            is_sub_chain: config.is_some_and(|it| it.consensus_type() == SUB_CHAIN),
            endpoints,
            tls_roots: config.map_or(&[][..], ChannelConfig::orderer_tls_roots).to_vec(),
        };
        if routing == self.routing {
            return false;
        }
        let roots = Roots::default();
        roots.set(&routing.tls_roots);
        let dial =
            |(_, endpoint): &(_, Endpoint)| grpc::dial_trusting(endpoint.clone(), tls, &roots);
        self.channels = routing.endpoints.iter().map(dial).collect();
        self.routing = routing;
        true
    }

    pub(super) fn is_sub_chain(&self) -> bool {
        self.routing.is_sub_chain
    }

    pub(super) fn len(&self) -> usize {
        self.channels.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.channels.is_empty()
    }

    /// Returns whether `count` endpoints are more than half of all.
    ///
    /// A single `NOT_FOUND` does not prove that a SubChain lacks a block, because a replica that does
    /// not host the chain gives the same answer.
    pub(super) fn is_majority(&self, count: usize) -> bool {
        2 * count > self.len()
    }

    pub(super) fn endpoint(&self, index: usize) -> &Endpoint {
        &self.routing.endpoints[index].1
    }

    /// Returns the endpoints that belong to other parties than endpoint `index` does.
    pub(super) fn others(&self, index: usize) -> impl Iterator<Item = usize> {
        let party = |index: usize| self.routing.endpoints[index].0.ok_or(index);
        (0..self.len()).filter(move |other| party(*other) != party(index))
    }

    /// Requests `blocks` from endpoint `index`. The request is signed if there is an identity, and
    /// bound to the client certificate if there is one.
    pub(super) fn request(
        &self,
        index: usize,
        blocks: RangeInclusive<BlockNumber>,
        adjust: fn(Request) -> Request,
    ) -> deliver::Blocks {
        let mut request =
            adjust(Request::new(&self.routing.channel_id, blocks.start().0..=blocks.end().0));
        if let Some(signer) = self.orderers.signer() {
            request = request.signed(move |header, data| signer.envelope(header, data));
        }
        self.send(index, request)
    }

    /// Asks endpoint `index` for the header of block `number`.
    pub(super) fn request_header(&self, index: usize, number: BlockNumber) -> deliver::Blocks {
        self.request(index, number..=number, Request::headers_only)
    }

    /// Asks endpoint `index` for the header of its newest block.
    pub(super) fn request_newest(&self, index: usize) -> deliver::Blocks {
        let newest = Some(SeekPosition { r#type: Some(Type::Newest(SeekNewest {})) });
        let mut seek = SeekInfo { start: newest, stop: newest, ..SeekInfo::default() };
        seek.set_content_type(SeekContentType::HeaderWithSig);
        let (seek, signer) = (Bytes::from(seek.encode_to_vec()), self.orderers.signer());
        let seal = move |header: ChannelHeader, _| match signer {
            Some(signer) => signer.envelope(header, seek),
            None => envelope::unsigned(HeaderType::DeliverSeekInfo, &header.channel_id, "", seek),
        };
        self.send(index, Request::new(&self.routing.channel_id, 0..=0).signed(seal))
    }

    fn send(&self, index: usize, request: Request) -> deliver::Blocks {
        match request.bound_to(&self.orderers.settings.tls) {
            Ok(request) => request.ask_orderer(self.channels[index].clone()),
            Err(error) => {
                stream::iter([Err(tonic::Status::from_error(error.into()).into())]).boxed()
            }
        }
    }
}
