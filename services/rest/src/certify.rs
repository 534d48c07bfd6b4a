//! Certification without Rust: CEL rules, trusted signers and required signatures.

mod rules;

use std::collections::HashSet;

use selvage_config::Certification;
use selvage_event::{Event, Signer, json::Json};
use selvage_ordering::{Candidate, Rule};

use self::rules::Rules;

/// The checks that a chain's `certification` settings ask for. They judge events: a transaction
/// from Broadcast passes, and is left to its namespace's policy.
pub struct Certifier {
    rules: Rules,
    trusted_signers: HashSet<Signer>,
    signature_required: bool,
}

/// A `certification` setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("certification.{setting}[{index}], `{value}`, cannot be used: {reason}")]
pub struct CertificationError {
    setting: &'static str,
    index: usize,
    value: String,
    reason: String,
}

impl Certifier {
    /// Compiles the rules and reads the keys.
    pub fn new(config: &Certification) -> Result<Self, CertificationError> {
        let signer = |(index, key): (usize, &String)| {
            key.trim().parse().map_err(|reason: &str| CertificationError {
                setting: "trusted-signers",
                index,
                value: key.clone(),
                reason: reason.into(),
            })
        };
        Ok(Self {
            rules: Rules::compile(&config.rules)?,
            trusted_signers: (config.trusted_signers.iter().enumerate().map(signer))
                .collect::<Result<_, _>>()?,
            signature_required: config.signature_required,
        })
    }

    /// Admission asks this too, so that a stranger's event gets a 403 and leaves no record.
    pub(crate) fn trust(&self, signer: &Signer) -> Result<(), String> {
        match self.trusted_signers.is_empty() || self.trusted_signers.contains(signer) {
            true => Ok(()),
            false => Err(format!("sender: {signer} is not one of this chain's trusted signers")),
        }
    }

    fn certify(&self, event: &Event) -> Result<(), String> {
        if self.rules.is_empty() && self.trusted_signers.is_empty() && !self.signature_required {
            return Ok(());
        }
        let event = event.parse().map_err(|problem| problem.to_string())?;
        let signer = event.get("sender").and_then(Json::as_str).map(str::parse).transpose()?;
        signer.as_ref().map_or(Ok(()), |signer| self.trust(signer))?;
        // A signature over `details.payload` alone can be copied onto any other event.
        let signer = signer.filter(|_| event.get("signature_content").is_some());
        if self.signature_required && signer.is_none() {
            return Err("This chain requires a signature over the whole event".into());
        }
        self.rules.check(&event, signer.as_ref())
    }
}

impl Rule for Certifier {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        candidate.event.map_or(Ok(()), |event| self.certify(event))
    }
}
