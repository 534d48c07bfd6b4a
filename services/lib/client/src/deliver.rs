//! Reading blocks by Deliver, from an orderer or from a committer's sidecar.
//!
//! Blocks come as the server sent them: whoever does not trust it must verify them.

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

/// Blocks in order. The stream ends after the last one asked for, or after an error.
pub type Blocks = stream::BoxStream<'static, Result<Delivered, Error>>;

/// A request for blocks. The server waits for those that it does not have yet.
pub struct Request {
    header: ChannelHeader,
    info: SeekInfo,
    seal: Box<dyn FnOnce(ChannelHeader, Bytes) -> Envelope + Send>,
}

/// A block, and what travels beside it.
#[derive(Clone, Debug)]
pub struct Delivered {
    /// The block. A committer's has its statuses.
    pub block: Block,
    /// The traces of its sampled transactions.
    pub traces: Vec<TraceContext>,
    /// Set if the orderer samples transactions.
    pub block_trace: Option<BlockTrace>,
}

/// Why blocks stopped coming.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The connection or the call failed.
    #[error(transparent)]
    Call(#[from] tonic::Status),
    /// The server gave a status in place of a block.
    #[error("it answers {}", .0.as_str_name())]
    Refused(common::Status),
    /// The server ended the call early.
    #[error("it ended the stream")]
    Ended,
}

impl Request {
    /// An unsigned request for `blocks`. To follow a chain, end them at `u64::MAX`.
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
            seal: Box::new(unsigned),
        }
    }

    /// Lets an orderer leave the entries out.
    #[must_use]
    pub fn headers_only(mut self) -> Self {
        self.info.set_content_type(SeekContentType::HeaderWithSig);
        self
    }

    /// Names the client certificate of `tls`, if it has one, so that nobody else can use the request.
    pub fn bound_to(mut self, tls: &Tls) -> Result<Self, tls::Error> {
        if tls.mode == TlsMode::Mtls
            && let Some(certificate) = tls::chain(tls)?.first()
        {
            self.header.tls_cert_hash = Sha256::digest(certificate).to_vec().into();
        }
        Ok(self)
    }

    /// Has `sign` make the envelope from its header and data.
    #[must_use]
    pub fn signed(
        self,
        sign: impl FnOnce(ChannelHeader, Bytes) -> Envelope + Send + 'static,
    ) -> Self {
        Self { seal: Box::new(sign), ..self }
    }

    /// Sends it to an orderer, once the stream is polled.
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

    /// Sends it to a sidecar, once the stream is polled.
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

    /// It ends after the one request, so that dropping the replies resets the whole call.
    fn body(self) -> stream::Once<std::future::Ready<Envelope>> {
        stream::once(ready((self.seal)(self.header, self.info.encode_to_vec().into())))
    }
}

fn unsigned(header: ChannelHeader, data: Bytes) -> Envelope {
    let header = Header { channel_header: header.encode_to_vec().into(), ..Header::default() };
    let payload = Payload { header: Some(header), data }.encode_to_vec().into();
    Envelope { payload, signature: Bytes::new() }
}

/// Each reply is a block or the number of a status.
fn blocks(
    replies: impl Stream<Item = tonic::Result<Result<Delivered, i32>>> + Send + 'static,
) -> Blocks {
    let blocks = stream::try_unfold(replies.boxed(), |mut replies| async {
        match replies.try_next().await?.ok_or(Error::Ended)? {
            Ok(delivered) => Ok(Some((delivered, replies))),
            Err(status) => match common::Status::try_from(status).unwrap_or_default() {
                common::Status::Success => Ok(None),
                status => Err(Error::Refused(status)),
            },
        }
    });
    blocks.boxed()
}
