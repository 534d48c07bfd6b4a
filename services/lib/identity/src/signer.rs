//! An MSP identity with its private key, which signs envelopes and blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;
use selvage_encoding::pem;
use selvage_ledger::block::{self, SIGNATURES_SLOT, SLOTS};
use selvage_proto::{
    common::{
        Block, ChannelHeader, Envelope, Header, LastConfig, Metadata, MetadataSignature,
        OrdererBlockMetadata, Payload, SignatureHeader,
    },
    msppb::{Identity, identity::Creator},
};
use sha2::{Digest, Sha256};

use crate::{Error, Key, certificate::inspect};

/// A member of an organisation, with its certificate and private key.
#[derive(Clone, Debug)]
pub struct Signer {
    identity: Identity,
    certificate_pem: String,
    certificate_id: String,
    key: Key,
}

impl Signer {
    /// Returns a signer that identifies itself by its certificate. Fails if `key` does not belong
    /// to the certificate.
    pub fn new(msp_id: &str, certificate_pem: &str, key: Key) -> Result<Self, Error> {
        Self::among(msp_id, certificate_pem, &[key])
    }

    /// Like [`Self::new`], but takes the certificate's key from a PEM file that may hold several.
    pub fn from_keys(msp_id: &str, certificate_pem: &str, keys_pem: &str) -> Result<Self, Error> {
        Self::among(msp_id, certificate_pem, &Key::all_from_pem(keys_pem)?)
    }

    pub(crate) fn among(msp_id: &str, certificate_pem: &str, keys: &[Key]) -> Result<Self, Error> {
        let key = Key::of_certificate(certificate_pem, keys)?;
        let der = inspect(certificate_pem, |x509| x509.as_ref().to_vec())?;
        // Verifiers read PEM strictly, so a loosely written file must be encoded again.
        let certificate_pem = match pem::first(certificate_pem.as_bytes()) {
            Some((_, strict)) if strict == der => certificate_pem.to_owned(),
            _ => pem::encode("CERTIFICATE", &der),
        };
        let creator = Creator::Certificate(certificate_pem.clone().into());
        Ok(Self {
            identity: Identity { msp_id: msp_id.into(), creator: Some(creator) },
            certificate_pem,
            certificate_id: hex::encode(Sha256::digest(der)),
            key,
        })
    }

    /// Reads a Fabric MSP directory: the first certificate in `signcerts`, and its key in `keystore`.
    pub fn from_msp_dir(msp_id: &str, directory: &Path) -> Result<Self, Error> {
        let (signcerts, keystore) = (directory.join("signcerts"), directory.join("keystore"));
        let certificates = files_in(&signcerts)?;
        let absent = |what, place: &Path| Error::Missing(format!("{what} in {}", place.display()));
        let path = certificates.first().ok_or_else(|| absent("a certificate", &signcerts))?;
        let certificate = crate::text(&fs::read(path).map_err(Error::at(path))?);
        inspect(&certificate, |_| ()).map_err(Error::in_file(path.display()))?;

        for path in files_in(&keystore)? {
            let pem = fs::read(&path).map_err(Error::at(path))?;
            if let Ok(signer) = Self::from_keys(msp_id, &certificate, &crate::text(&pem)) {
                return Ok(signer);
            }
        }
        Err(absent("the certificate's unencrypted P-256 key", &keystore))
    }

    /// Returns the same signer, but identified by its certificate's SHA-256 id. That works only if
    /// the certificate is among its MSP's `known_certs`, and its issuer signed it with a low `s`.
    pub fn by_id(&self) -> Self {
        let mut signer = self.clone();
        signer.identity.creator = Some(Creator::CertificateId(self.certificate_id.clone()));
        signer
    }

    /// Returns the MSP id of the signer's organisation.
    pub fn msp_id(&self) -> &str {
        &self.identity.msp_id
    }

    /// Returns the signer's certificate.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    /// Returns the signer's private key.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Returns the identity message that accompanies this signer's signatures.
    pub fn identity(&self) -> Identity {
        self.identity.clone()
    }

    /// Returns a signed envelope, such as a request for blocks.
    pub fn envelope(&self, channel_header: ChannelHeader, data: Bytes) -> Envelope {
        let channel_header = channel_header.encode_to_vec().into();
        let header = Header { channel_header, signature_header: self.signature_header() };
        let payload = Payload { header: Some(header), data }.encode_to_vec();
        Envelope { signature: self.key.sign(&payload), payload: payload.into() }
    }

    /// Adds a signature over the block's header, `last_config` and `consenter_metadata`. Existing
    /// signatures are dropped if they cover other values of the last two.
    pub fn sign_block(&self, block: &mut Block, last_config: u64, consenter_metadata: Bytes) {
        let last_config = Some(LastConfig { index: last_config });
        let value = OrdererBlockMetadata { last_config, consenter_metadata }.encode_to_vec();
        let signature_header = self.signature_header();
        let header = block.header.get_or_insert_default();
        let signature = self.key.sign(&block::signed_bytes(&signature_header, header, &value));
        let signature = MetadataSignature { signature_header, signature, ..Default::default() };

        let slots = &mut block.metadata.get_or_insert_default().metadata;
        slots.resize(slots.len().max(SLOTS), Bytes::new());
        let mut metadata = (Metadata::decode(slots[SIGNATURES_SLOT].clone()).ok())
            .filter(|metadata| metadata.value == value)
            .unwrap_or(Metadata { value: value.into(), signatures: Vec::new() });
        metadata.signatures.push(signature);
        slots[SIGNATURES_SLOT] = metadata.encode_to_vec().into();
    }

    fn signature_header(&self) -> Bytes {
        let creator = self.identity.encode_to_vec().into();
        let nonce = Bytes::copy_from_slice(&rand::random::<[u8; 24]>());
        SignatureHeader { creator, nonce }.encode_to_vec().into()
    }
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(directory).map_err(Error::at(directory))?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>();
    let mut paths = paths.map_err(Error::at(directory))?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}
