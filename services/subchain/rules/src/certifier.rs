//! Certification without Rust: CEL rules, trusted signers, required signatures and ZK proofs.

use std::collections::HashSet;

use selvage_config::{Certification, Zk};
use selvage_event::{Event, NotASigner, Scheme, Signer, json::Json};
use selvage_proof::zk::{self, Circuit};

use crate::{Candidate, CertificationError, Rule, UntrustedSigner, expressions::Rules};

/// The checks that a chain's `certification` settings ask for. They judge events: a transaction
/// from Broadcast passes, and is left to its namespace's policy.
pub struct Certifier {
    rules: Rules,
    trusted_signers: HashSet<Signer>,
    signature_required: bool,
    circuit: Option<Circuit>,
    proof_required: bool,
}

impl Certifier {
    /// Compiles the rules and reads the keys.
    pub fn new(config: &Certification) -> Result<Self, CertificationError> {
        let signer = |(index, key): (usize, &String)| {
            key.trim().parse().map_err(|reason: NotASigner| CertificationError {
                setting: format!("trusted-signers[{index}]"),
                value: key.clone(),
                reason: reason.to_string(),
            })
        };
        Ok(Self {
            rules: Rules::compile(&config.rules)?,
            trusted_signers: (config.trusted_signers.iter().enumerate().map(signer))
                .collect::<Result<_, _>>()?,
            signature_required: config.signature_required,
            circuit: circuit(&config.zk)?,
            proof_required: config.zk.required,
        })
    }

    /// Admission asks this too, so that a stranger's event gets a 403 and leaves no record.
    pub fn trust(&self, signer: &Signer) -> Result<(), UntrustedSigner> {
        match self.trusted_signers.is_empty() || self.trusted_signers.contains(signer) {
            true => Ok(()),
            false => Err(UntrustedSigner(signer.clone())),
        }
    }

    fn certify(&self, chain: &str, event: &Event) -> Result<(), String> {
        let takes_any_signer = self.trusted_signers.is_empty() && !self.signature_required;
        if takes_any_signer && self.rules.is_empty() && self.circuit.is_none() {
            return Ok(());
        }
        let event = event.parse().map_err(|problem| problem.to_string())?;
        let signer = event.get("sender").and_then(Json::as_str).map(str::parse).transpose();
        let signer = signer.map_err(|error: NotASigner| error.to_string())?;
        signer
            .as_ref()
            .map_or(Ok(()), |signer| self.trust(signer))
            .map_err(|error| error.to_string())?;
        let signer = signer.filter(|_| Scheme::of(&event).is_some_and(Scheme::covers_event));
        if self.signature_required && signer.is_none() {
            return Err("This chain requires a signature over the whole event".into());
        }
        self.rules.check(&event, signer.as_ref())?;
        // Last, because it costs the most.
        match &self.circuit {
            Some(circuit) if self.proof_required || zk::is_offered(&event) => {
                circuit.check(chain, &event).map_err(|error| error.to_string())
            }
            _ => Ok(()),
        }
    }
}

fn circuit(config: &Zk) -> Result<Option<Circuit>, CertificationError> {
    let path = config.verification_key_path.as_deref();
    let circuit = match path.map(std::fs::read) {
        None if config.public_inputs.is_empty() => Ok(None),
        None => Err("zk.public-inputs is set, so a key is needed".into()),
        Some(Ok(key)) => {
            Circuit::new(&key, &config.public_inputs).map(Some).map_err(|error| error.to_string())
        }
        Some(Err(error)) => Err(error.to_string()),
    };
    circuit.map_err(|reason| CertificationError {
        setting: "zk.verification-key-path".into(),
        value: path.map(|path| path.display().to_string()).unwrap_or_default(),
        reason,
    })
}

impl Rule for Certifier {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        candidate.event.map_or(Ok(()), |event| self.certify(candidate.chain, event))
    }

    fn is_quick(&self) -> bool {
        self.circuit.is_none() && self.rules.are_quick()
    }
}
