//! The errors of an invalid channel config.

use crate::{MspError, RuleError};

/// Why a channel config cannot be used. Paths start at `/Channel`.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The block does not consist of exactly one CONFIG envelope.
    #[error("the block does not hold exactly one config")]
    NotConfigBlock,
    /// The named part is not valid protobuf.
    #[error("{0} does not decode")]
    Decode(String, #[source] prost::DecodeError),
    /// The named part is required, but absent.
    #[error("{0} is missing")]
    Missing(String),
    /// The channel id does not follow Fabric's naming rule.
    #[error(
        "the channel id {0:?} must be a lower-case letter, then at most 248 lower-case letters, \
         digits, dots and hyphens"
    )]
    ChannelId(String),
    /// The group, value or policy at this path is unknown, or has an invalid name.
    #[error("{0:?} is not allowed")]
    Unexpected(String),
    /// The value at this path breaks the given rule.
    #[error("{0} {1}")]
    Value(String, &'static str),
    /// The MSP of the organisation at this path cannot be used.
    #[error("the MSP of {0} cannot be used")]
    Msp(String, #[source] MspError),
    /// Two organisations define this MSP id with different configs.
    #[error("the MSP {0:?} is defined in two different ways")]
    MspConflict(String),
    /// The policy at this path cannot be used.
    #[error("the policy {0} cannot be used")]
    Policy(String, #[source] RuleError),
    /// This orderer endpoint cannot be parsed.
    #[error("the orderer endpoint {0:?} is not [id=N,][msp-id=X,][broadcast,][deliver,]host:port")]
    Endpoint(String),
}
