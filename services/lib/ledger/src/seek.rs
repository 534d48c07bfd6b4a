//! Parses a Deliver request, and works out which blocks it asks for.

use std::ops::RangeInclusive;

use selvage_proto::{
    common::{Block, ChannelHeader, Envelope, Payload},
    decode,
    orderer::{
        SeekInfo,
        seek_info::{SeekBehavior, SeekContentType},
        seek_position::Type as Position,
    },
};

use crate::{block, envelope};

/// One request on a Deliver stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Seek {
    /// The chain whose blocks are requested.
    pub channel_id: String,
    /// Whether to wait for blocks that do not exist yet.
    pub waits: bool,
    /// Whether the client wants only headers and signatures. See [`without_entries`].
    pub headers_only: bool,
    start: Position,
    stop: Position,
}

/// Why a Deliver request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request is invalid, whatever blocks the chain has.
    #[error("{0}")]
    Invalid(&'static str),
    /// The request starts beyond the next block that the chain will have.
    #[error("the request starts beyond the chain's height")]
    NotFound,
}

impl Seek {
    /// Parses a request, without checking its signature.
    pub fn parse(request: &Envelope) -> Result<Self, Refusal> {
        let parts = || {
            let payload: Payload = decode(request.payload.clone()).ok()?;
            let header: ChannelHeader = decode(payload.header?.channel_header).ok()?;
            Some((header.channel_id, decode::<SeekInfo>(payload.data).ok()?))
        };
        let (channel_id, info) =
            parts().ok_or(Refusal::Invalid("the request is not an envelope with a SeekInfo"))?;
        let (start, stop) = (info.start.and_then(|at| at.r#type))
            .zip(info.stop.and_then(|at| at.r#type))
            .ok_or(Refusal::Invalid("the request needs a start and a stop"))?;
        let waits = info.behavior() == SeekBehavior::BlockUntilReady;
        let headers_only = info.content_type() == SeekContentType::HeaderWithSig;
        Ok(Self { channel_id, waits, headers_only, start, stop })
    }

    /// Returns the numbers of the blocks to send from a chain that has `height` blocks. In an empty
    /// chain, "newest" means block 0.
    pub fn blocks(&self, height: u64) -> Result<RangeInclusive<u64>, Refusal> {
        let newest = height.saturating_sub(1);
        let start = match self.start {
            Position::Oldest(_) => 0,
            Position::Newest(_) => newest,
            Position::Specified(block) => block.number,
            Position::NextCommit(_) => height,
        };
        let stop = match self.stop {
            Position::Oldest(_) => start,
            Position::Newest(_) => newest,
            Position::Specified(block) => block.number,
            Position::NextCommit(_) => {
                return Err(Refusal::Invalid("the request cannot stop at next_commit"));
            }
        };
        match start {
            _ if start > height => Err(Refusal::NotFound),
            _ if start > stop => Err(Refusal::Invalid("the request stops before it starts")),
            _ => Ok(start..=stop),
        }
    }
}

/// Strips a block down to its header and metadata. A config block is returned whole, because the
/// client needs it to verify later signatures.
pub fn without_entries(block: Block) -> Block {
    match block::entries(&block) {
        [entry] if envelope::is_config(entry) => block,
        _ => Block { data: None, ..block },
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use selvage_proto::common::HeaderType;
    use selvage_proto::orderer::{SeekNewest, SeekNextCommit, SeekOldest, SeekPosition};

    use super::*;

    const OLDEST: Position = Position::Oldest(SeekOldest {});
    const NEWEST: Position = Position::Newest(SeekNewest {});
    const NEXT: Position = Position::NextCommit(SeekNextCommit {});

    fn at(number: u64) -> Position {
        Position::Specified(selvage_proto::orderer::SeekSpecified { number })
    }

    fn seek(start: Position, stop: Option<Position>) -> Result<Seek, Refusal> {
        let [start, stop] = [Some(start), stop].map(|r#type| Some(SeekPosition { r#type }));
        let info = SeekInfo { start, stop, ..SeekInfo::default() }.encode_to_vec();
        Seek::parse(&envelope::unsigned(HeaderType::DeliverSeekInfo, "channel", "", info.into()))
    }

    #[test]
    fn positions_resolve_against_the_height() {
        for (start, stop, height, blocks) in [
            (OLDEST, NEWEST, 5, 0..=4),
            (NEWEST, NEWEST, 0, 0..=0),
            (at(3), OLDEST, 5, 3..=3),
            (NEXT, at(u64::MAX), 5, 5..=u64::MAX),
        ] {
            assert_eq!(seek(start, Some(stop)).unwrap().blocks(height), Ok(blocks));
        }
    }

    #[test]
    fn impossible_requests_are_refused() {
        let blocks = |start, stop| seek(start, stop)?.blocks(5);
        assert_eq!(blocks(at(6), Some(at(9))), Err(Refusal::NotFound));
        for stop in [None, Some(at(2)), Some(NEXT)] {
            assert!(matches!(blocks(at(3), stop), Err(Refusal::Invalid(_))));
        }
        assert!(Seek::parse(&Envelope::default()).is_err());
    }
}
