//! The self-contained form of the `certification` settings, which a chain records and replicates.

use selvage_config::{CelRule, Certification, Zk};
use serde::{Deserialize, Serialize};

use crate::error::{CertificationError, SettingError};

/// The details of the event that puts rules in force. They name no file, so every replica can apply
/// them. An unknown field is refused, because ignoring it could weaken the rules.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Text {
    pub(crate) rules: Vec<CelRule>,
    pub(crate) trusted_signers: Vec<String>,
    pub(crate) signature_required: bool,
    pub(crate) cross_organisation_corrections: bool,
    pub(crate) zk: Option<ZkText>,
    /// The chain's setting `erasable`, which is replicated with the rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) erasable: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ZkText {
    /// The content of the verification key's file.
    pub(crate) verification_key: String,
    pub(crate) public_inputs: Vec<String>,
    pub(crate) required: bool,
}

impl Text {
    /// Converts the settings, and reads the file that they may name.
    pub(crate) fn of(config: &Certification) -> Result<Self, CertificationError> {
        Ok(Self {
            rules: config.rules.clone(),
            trusted_signers: config.trusted_signers.clone(),
            signature_required: config.signature_required,
            cross_organisation_corrections: config.cross_organisation_corrections,
            zk: ZkText::of(&config.zk).map_err(|reason| key_error(&config.zk, reason))?,
            erasable: Vec::new(),
        })
    }
}

impl ZkText {
    fn of(
        Zk { verification_key_path, public_inputs, required }: &Zk,
    ) -> Result<Option<Self>, SettingError> {
        let Some(path) = verification_key_path else {
            return if public_inputs.is_empty() { Ok(None) } else { Err(SettingError::NoKey) };
        };
        let verification_key = String::from_utf8_lossy(&std::fs::read(path)?).into();
        Ok(Some(Self {
            verification_key,
            public_inputs: public_inputs.clone(),
            required: *required,
        }))
    }
}

/// Returns the error for a verification key that cannot be used.
pub(crate) fn key_error(config: &Zk, reason: SettingError) -> CertificationError {
    let path = config.verification_key_path.as_deref();
    CertificationError {
        setting: "zk.verification-key-path".into(),
        value: path.map(|path| path.display().to_string()).unwrap_or_default(),
        reason,
    }
}
