//! The built-in certification: CEL rules, trusted signers, required signatures and zero-knowledge
//! proofs.

use std::collections::HashSet;

use selvage_config::{Certification, Zk};
use selvage_event::{Event, NotASigner, Scheme, Signer, json::Json};
use selvage_proof::zk::{self, Circuit};

use crate::{
    Candidate, CertificationError, Rule, UntrustedSigner,
    error::{Rejection, SettingError},
    expressions::Rules,
};

/// The checks that a chain's `certification` settings ask for. They apply only to events. A
/// transaction from Broadcast always passes, and is left to its namespace's policy.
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
                reason: reason.into(),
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

    /// Checks that `signer` is trusted. The REST layer also calls this, so that an untrusted
    /// signer's event gets a 403 and leaves no record.
    pub fn trust(&self, signer: &Signer) -> Result<(), UntrustedSigner> {
        match self.trusted_signers.is_empty() || self.trusted_signers.contains(signer) {
            true => Ok(()),
            false => Err(UntrustedSigner(signer.clone())),
        }
    }

    fn certify(&self, chain: &str, event: &Event) -> Result<(), Rejection> {
        let takes_any_signer = self.trusted_signers.is_empty() && !self.signature_required;
        if takes_any_signer && self.rules.is_empty() && self.circuit.is_none() {
            return Ok(());
        }
        let event = event.parse().map_err(Rejection::Malformed)?;
        let signer =
            event.get("sender").and_then(Json::as_str).map(str::parse::<Signer>).transpose()?;
        signer.as_ref().map_or(Ok(()), |signer| self.trust(signer))?;
        let signer = signer.filter(|_| Scheme::of(&event).is_some_and(Scheme::covers_event));
        if self.signature_required && signer.is_none() {
            return Err(Rejection::Unsigned);
        }
        self.rules.check(&event, signer.as_ref())?;
        // The proof is checked last, because it costs the most.
        match &self.circuit {
            Some(circuit) if self.proof_required || zk::is_offered(&event) => {
                Ok(circuit.check(chain, &event)?)
            }
            _ => Ok(()),
        }
    }
}

/// Loads the verification key of the zero-knowledge circuit, if one is configured.
fn circuit(config: &Zk) -> Result<Option<Circuit>, CertificationError> {
    let path = config.verification_key_path.as_deref();
    let circuit = match path.map(std::fs::read) {
        None if config.public_inputs.is_empty() => Ok(None),
        None => Err(SettingError::NoKey),
        Some(Ok(key)) => Circuit::new(&key, &config.public_inputs).map(Some).map_err(Into::into),
        Some(Err(error)) => Err(error.into()),
    };
    circuit.map_err(|reason| CertificationError {
        setting: "zk.verification-key-path".into(),
        value: path.map(|path| path.display().to_string()).unwrap_or_default(),
        reason,
    })
}

impl Rule for Certifier {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        let Some(event) = candidate.event else { return Ok(()) };
        self.certify(candidate.chain, event).map_err(|rejection| rejection.to_string())
    }

    fn is_quick(&self) -> bool {
        self.circuit.is_none() && self.rules.are_quick()
    }
}
