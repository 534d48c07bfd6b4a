//! Reads blocks with the Deliver service, from an orderer or from a Committer's sidecar.
//!
//! Blocks are returned as the server sent them. A caller that does not trust the server must verify
//! them.

use std::{future::ready, ops::RangeInclusive, time::SystemTime};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use selvage_config::{Tls, TlsMode};
use selvage_net::tls;
use selvage_proto::{
    common::{self, Block, ChannelHeader, Envelope, Header, HeaderType, Payload},
    orderer::{
        self, SeekInfo, SeekPosition, SeekSpecified,
        atomic_broadcast_client::AtomicBroadcastClient, seek_info::SeekContentType, seek_position,
    },
    protos::{self, deliver_client::DeliverClient},
    selvage::v1::{BlockTrace, TraceContext},
    sized,
};
use sha2::{Digest, Sha256};

use crate::grpc::Channel;

/// A stream of consecutive blocks. It ends after the last requested block, or after an error.
pub type Blocks = stream::BoxStream<'static, Result<Delivered, Error>>;

/// A request for blocks. The server waits for any requested block that it does not have yet.
pub struct Request {
    header: ChannelHeader,
    info: SeekInfo,
    /// Builds the request's envelope from its header and data, with or without a signature.
    build_envelope: Box<dyn FnOnce(ChannelHeader, Bytes) -> Envelope + Send>,
}

/// A delivered block, with the trace contexts that the server sent along with it.
#[derive(Clone, Debug)]
pub struct Delivered {
    /// The block. If it comes from a Committer, its metadata holds the status of each entry.
    pub block: Block,
    /// The trace contexts of the block's sampled transactions.
    pub traces: Vec<TraceContext>,
    /// The block's own trace, which is set if the orderer samples transactions.
    pub block_trace: Option<BlockTrace>,
}

/// The reason why a stream of blocks ended early.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection or the call failed.
    #[error(transparent)]
    Call(#[from] tonic::Status),
    /// The server sent an error status instead of a block.
    #[error("it answers {}{}", .0.as_str_name(), hint(*.0))]
    Refused(common::Status),
    /// The server ended the call before it had sent every block.
    #[error("it ended the stream")]
    Ended,
}

fn hint(status: common::Status) -> &'static str {
    match status {
        common::Status::Forbidden => ": the request must be signed by one of the channel's readers",
        _ => "",
    }
}

impl Request {
    /// Creates an unsigned request for `blocks`. To follow a chain, end the range at `u64::MAX`.
    pub fn new(channel_id: &str, blocks: RangeInclusive<u64>) -> Self {
        let [start, stop] = [*blocks.start(), *blocks.end()].map(|number| {
            Some(SeekPosition {
                r#type: Some(seek_position::Type::Specified(SeekSpecified { number })),
            })
        });
        let header = ChannelHeader {
            r#type: HeaderType::DeliverSeekInfo.into(),
            channel_id: channel_id.into(),
            timestamp: Some(SystemTime::now().into()),
            ..ChannelHeader::default()
        };
        Self {
            header,
            info: SeekInfo { start, stop, ..SeekInfo::default() },
            build_envelope: Box::new(unsigned),
        }
    }

    /// Allows an orderer to omit each block's entries.
    #[must_use]
    pub fn headers_only(mut self) -> Self {
        self.info.set_content_type(SeekContentType::HeaderWithSig);
        self
    }

    /// Binds the request to the client certificate in `tls`, if there is one, so that nobody else
    /// can replay it.
    pub fn bound_to(mut self, tls: &Tls) -> Result<Self, tls::Error> {
        if tls.mode == TlsMode::Mtls
            && let Some(certificate) = tls::chain(tls)?.first()
        {
            self.header.tls_cert_hash = Sha256::digest(certificate).to_vec().into();
        }
        Ok(self)
    }

    /// Makes the request use `sign` to build its envelope from its header and data.
    #[must_use]
    pub fn signed(
        self,
        sign: impl FnOnce(ChannelHeader, Bytes) -> Envelope + Send + 'static,
    ) -> Self {
        Self { build_envelope: Box::new(sign), ..self }
    }

    /// Sends the request to an orderer when the returned stream is first polled.
    pub fn ask_orderer(self, channel: Channel) -> Blocks {
        use orderer::deliver_response::Type;
        let (mut client, request) = (sized!(AtomicBroadcastClient::new(channel)), self.body());
        let call = async move { client.deliver(request).await.map(tonic::Response::into_inner) };
        blocks(stream::once(call).try_flatten().map_ok(|reply| match reply.r#type {
            Some(Type::Block(block)) => {
                Ok(Delivered { block, traces: reply.traces, block_trace: reply.block_trace })
            }
            Some(Type::Status(status)) => Err(status),
            None => Err(0),
        }))
    }

    /// Sends the request to a Committer's sidecar when the returned stream is first polled.
    pub fn ask_committer(self, channel: Channel) -> Blocks {
        use protos::deliver_response::Type;
        let (mut client, request) = (sized!(DeliverClient::new(channel)), self.body());
        let call = async move { client.deliver(request).await.map(tonic::Response::into_inner) };
        blocks(stream::once(call).try_flatten().map_ok(|reply| match reply.r#type {
            Some(Type::Block(block)) => {
                Ok(Delivered { block, traces: Vec::new(), block_trace: None })
            }
            Some(Type::Status(status)) => Err(status),
            None => Err(0),
        }))
    }

    /// Returns the call's request stream. It ends after this one request, so that dropping the
    /// replies resets the whole call.
    fn body(self) -> stream::Once<std::future::Ready<Envelope>> {
        stream::once(ready((self.build_envelope)(self.header, self.info.encode_to_vec().into())))
    }
}

/// Builds an envelope that has no signature.
fn unsigned(header: ChannelHeader, data: Bytes) -> Envelope {
    let header = Header { channel_header: header.encode_to_vec().into(), ..Header::default() };
    let payload = Payload { header: Some(header), data }.encode_to_vec().into();
    Envelope { payload, signature: Bytes::new() }
}

/// Converts a server's replies, each a block or a numeric status, into a stream of blocks.
fn blocks(
    replies: impl Stream<Item = tonic::Result<Result<Delivered, i32>>> + Send + 'static,
) -> Blocks {
    let blocks = stream::try_unfold(replies.boxed(), |mut replies| async {
        match replies.try_next().await?.ok_or(Error::Ended)? {
            Ok(delivered) => Ok(Some((delivered, replies))),
            Err(status) => {
                match common::Status::try_from(status).unwrap_or(common::Status::Unknown) {
                    common::Status::Success => Ok(None),
                    status => Err(Error::Refused(status)),
                }
            }
        }
    });
    blocks.boxed()
}
