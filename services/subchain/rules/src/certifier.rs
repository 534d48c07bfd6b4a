//! The built-in certification: CEL rules, trusted signers, required signatures, zero-knowledge
//! proofs, and who may correct an event.

use std::collections::{BTreeSet, HashSet};

use selvage_config::{Certification, Zk};
use selvage_event::{Event, NotASigner, Scheme, Signer, json::Json, limits::EVENT_BYTES_MAX};
use selvage_proof::zk::{self, Circuit};

use crate::{
    correction::{self, WriteLimits},
    error::{CertificationError, Rejection, SettingError, UntrustedSigner},
    expressions::Rules,
    facts::Facts,
    text::{Text, ZkText, key_error},
};

/// The checks that a chain's `certification` settings ask for. They apply only to events. A
/// transaction from Broadcast is left to its namespace's policy.
pub struct Certifier {
    rules: Rules,
    trusted_signers: HashSet<Signer>,
    signature_required: bool,
    cross_organisation_corrections: bool,
    circuit: Option<Circuit>,
    proof_required: bool,
    erasable: Vec<String>,
    text: String,
    is_default: bool,
}

impl Certifier {
    /// Compiles the rules and reads the keys.
    pub fn new(config: &Certification) -> Result<Self, CertificationError> {
        Self::compile(Text::of(config)?, &config.zk)
    }

    /// Does what [`Self::new`] does, for a chain that makes the details `erasable` in every event.
    pub fn with_erasable(
        config: &Certification,
        erasable: &[String],
    ) -> Result<Self, CertificationError> {
        let erasable = BTreeSet::from_iter(erasable).into_iter().cloned().collect();
        Self::compile(Text { erasable, ..Text::of(config)? }, &config.zk)
    }

    /// Compiles the [text](Self::text) of another certifier.
    pub fn from_text(text: &[u8]) -> Result<Self, CertificationError> {
        let parsed = serde_json::from_slice(text).map_err(|error| CertificationError {
            setting: "rules".into(),
            value: format!("{:.200}", String::from_utf8_lossy(text)),
            reason: error.into(),
        });
        Self::compile(parsed?, &Zk::default())
    }

    /// `zk` is only for naming the verification key in an error.
    fn compile(mut text: Text, zk: &Zk) -> Result<Self, CertificationError> {
        let rules = Rules::compile(&text.rules)?;
        let signer = |(index, key): (usize, &String)| {
            key.trim().parse().map_err(|reason: NotASigner| CertificationError {
                setting: format!("trusted-signers[{index}]"),
                value: key.clone(),
                reason: reason.into(),
            })
        };
        let trusted_signers: HashSet<Signer> =
            text.trusted_signers.iter().enumerate().map(signer).collect::<Result<_, _>>()?;
        let circuit = |it: &ZkText| Circuit::new(it.verification_key.as_bytes(), &it.public_inputs);
        let circuit = text.zk.as_ref().map(circuit).transpose();
        // Replicas compare their texts, so the order and the spelling of the keys must not matter.
        text.trusted_signers = trusted_signers.iter().map(Signer::to_string).collect();
        text.trusted_signers.sort_unstable();
        let json = serde_json::to_string(&text).expect("the text has only strings and booleans");
        if json.len() > EVENT_BYTES_MAX {
            let (setting, value) = ("rules".into(), format!("{} bytes", json.len()));
            return Err(CertificationError { setting, value, reason: SettingError::TooLarge });
        }
        Ok(Self {
            rules,
            trusted_signers,
            signature_required: text.signature_required,
            cross_organisation_corrections: text.cross_organisation_corrections,
            circuit: circuit.map_err(|reason| key_error(zk, reason.into()))?,
            proof_required: text.zk.as_ref().is_some_and(|zk| zk.required),
            text: json,
            is_default: text == Text::default(),
            erasable: text.erasable,
        })
    }

    /// Returns all the settings as a JSON object, which names no file. Equal settings give equal
    /// texts.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns whether these are the settings of a chain that has none.
    pub fn is_default(&self) -> bool {
        self.is_default
    }

    /// Returns the details that are erasable in every event.
    pub fn erasable(&self) -> &[String] {
        &self.erasable
    }

    /// Returns whether a rule names the variable `entity`.
    pub fn names_entity(&self) -> bool {
        self.rules.name_entity()
    }

    /// Returns whether [`Self::certify`] never takes much longer than reading the event and its
    /// entity's view.
    pub fn is_quick(&self) -> bool {
        self.circuit.is_none() && self.rules.are_quick()
    }

    /// Checks that `signer` is trusted. The REST layer also calls this, so that an untrusted
    /// signer's event gets a 403 and leaves no record.
    pub fn trust(&self, signer: &Signer) -> Result<(), UntrustedSigner> {
        match self.trusted_signers.is_empty() || self.trusted_signers.contains(signer) {
            true => Ok(()),
            false => Err(UntrustedSigner(signer.clone())),
        }
    }

    /// Passes or rejects an event that was sent to `chain` with an API key that has no limits.
    pub fn certify(&self, chain: &str, event: &Event, facts: Facts) -> Result<(), Rejection> {
        self.certify_within(chain, event, facts, WriteLimits::default())
    }

    /// Passes or rejects an event that was sent to `chain`. If it is a correction, its original must
    /// be within `limits`. The caller has checked the event itself against them.
    pub fn certify_within(
        &self,
        chain: &str,
        event: &Event,
        facts: Facts,
        limits: WriteLimits,
    ) -> Result<(), Rejection> {
        if let Some(original) = facts.corrected {
            correction::check(event, original, limits, self.cross_organisation_corrections)?;
        }
        if self.is_default {
            return Ok(());
        }
        // Most events are unsigned, and then only the fields that the rules name are parsed.
        let named = self.circuit.is_none().then(|| self.rules.parse_unsigned(&event.json));
        let event =
            named.flatten().map_or_else(|| event.parse(), Ok).map_err(Rejection::Malformed)?;
        let signer =
            event.get("sender").and_then(Json::as_str).map(str::parse::<Signer>).transpose()?;
        signer.as_ref().map_or(Ok(()), |signer| self.trust(signer))?;
        let signer = signer.filter(|_| Scheme::of(&event).is_some_and(Scheme::covers_event));
        if self.signature_required && signer.is_none() {
            return Err(Rejection::Unsigned);
        }
        self.rules.check(&event, signer.as_ref(), facts)?;
        // The proof is checked last, because it costs the most.
        match &self.circuit {
            Some(circuit) if self.proof_required || zk::is_offered(&event) => {
                Ok(circuit.check(chain, &event)?)
            }
            _ => Ok(()),
        }
    }
}

impl Default for Certifier {
    fn default() -> Self {
        Self::compile(Text::default(), &Zk::default()).expect("no setting can be wrong")
    }
}
