//! The validated settings of a chain's witnesses.

use std::time::Duration;

use selvage_client::{rest, witness::Witness};
use selvage_config::{self as config, Ordering};
use selvage_tlog::{KeyError, Policy, PolicyError, VerifierKey};

/// Verifiers must accept 16 signatures on a note, and a rotation needs two for the chain's keys.
const WITNESSES_MAX: usize = 14;

/// A chain's witnesses, of which there is at least one.
pub(crate) struct Witnesses {
    pub(super) policy: Policy,
    /// How to reach each witness, in the order of the policy's keys.
    pub(super) endpoints: Vec<config::Witness>,
    pub(super) interval: Duration,
}

/// Why the settings of the witnesses cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum WitnessSettingsError {
    /// The key of the witness at this index is not valid.
    #[error("witnesses.{0}.key")]
    Key(usize, #[source] KeyError),
    /// The URL of the witness at this index is not valid.
    #[error("witnesses.{0}.url must be a URL such as https://witness.example.com")]
    Url(usize),
    /// A witness is listed twice, or the threshold cannot be met.
    #[error("cannot use witnesses and witness-threshold")]
    Policy(#[from] PolicyError),
    /// There are too many witnesses.
    #[error("witnesses must list at most {WITNESSES_MAX} witnesses")]
    TooMany,
    /// The interval is out of range.
    #[error("witness-interval must be from 100ms to 60s")]
    Interval,
}

impl Witnesses {
    /// Validates the settings. Returns `None` if they name no witness.
    pub(crate) fn new(config: &Ordering) -> Result<Option<Self>, WitnessSettingsError> {
        let (endpoints, interval) = (config.witnesses.clone(), config.witness_interval.0);
        let threshold = Some(config.witness_threshold).filter(|count| *count > 0);
        if !(Duration::from_millis(100)..=Duration::from_secs(60)).contains(&interval) {
            return Err(WitnessSettingsError::Interval);
        }
        if endpoints.len() > WITNESSES_MAX {
            return Err(WitnessSettingsError::TooMany);
        }
        if endpoints.is_empty() && threshold.is_none() {
            return Ok(None);
        }
        let key = |(index, witness): (usize, &config::Witness)| {
            // The TLS files are read at each connection, so a fault in them cannot stop the chain.
            if let Err(rest::Error::Url(_)) = Witness::new(&witness.url, &config::Tls::default()) {
                return Err(WitnessSettingsError::Url(index));
            }
            witness.key.parse().map_err(|error| WitnessSettingsError::Key(index, error))
        };
        let keys: Result<Vec<VerifierKey>, _> = endpoints.iter().enumerate().map(key).collect();
        Ok(Some(Self { policy: Policy::new(keys?, threshold)?, endpoints, interval }))
    }
}
