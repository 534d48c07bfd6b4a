use crate::{MspError, RuleError};

/// Why a channel config cannot be used. Paths start at `/Channel`.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The block holds something else than exactly one CONFIG envelope.
    #[error("the block does not hold exactly one config")]
    NotConfigBlock,
    /// The named part is not protobuf.
    #[error("{0} does not decode")]
    Decode(String, #[source] prost::DecodeError),
    /// The named part is required.
    #[error("{0} is missing")]
    Missing(String),
    /// The channel's id breaks Fabric's rule.
    #[error(
        "the channel id {0:?} must be a lower-case letter, then at most 248 lower-case letters, \
         digits, dots and hyphens"
    )]
    ChannelId(String),
    /// The group, value or policy at this path is not known, or its name is not allowed.
    #[error("{0:?} is not allowed")]
    Unexpected(String),
    /// The value at this path breaks the given rule.
    #[error("{0} {1}")]
    Value(String, &'static str),
    /// The MSP of the organisation at this path cannot be used.
    #[error("the MSP of {0} cannot be used")]
    Msp(String, #[source] MspError),
    /// Two organisations give different configs for this MSP id.
    #[error("the MSP {0:?} is defined in two different ways")]
    MspConflict(String),
    /// The policy at this path cannot be used.
    #[error("the policy {0} cannot be used")]
    Policy(String, #[source] RuleError),
    /// This orderer endpoint cannot be read.
    #[error("the orderer endpoint {0:?} is not [id=N,][msp-id=X,][broadcast,][deliver,]host:port")]
    Endpoint(String),
}
