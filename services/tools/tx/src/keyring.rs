//! The keys and MSP identities with which a user endorses transactions.

use std::path::Path;

use anyhow::{Context, bail};
use selvage_identity::{ChainIdentity, Endorser, Signer};
use selvage_ledger::{Status, TxId, digest::Endorsed};
use selvage_policy::PolicySet;
use selvage_proto::{
    applicationpb::{Endorsements, Tx, TxNamespace},
    committerpb::TxRef,
    servicepb::TxWithRef,
};

use crate::keys::KeyFile;

/// A user's keys and MSP identities. Each namespace is endorsed with the ones that its policy
/// requires.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    keys: Vec<Endorser>,
    members: Vec<Signer>,
}

impl Keyring {
    /// Adds the private key in a PEM file.
    pub fn add_key(&mut self, path: &Path) -> anyhow::Result<()> {
        match KeyFile::read(path)? {
            KeyFile::Private(key) => self.keys.push(key),
            KeyFile::Public(_) => bail!("{} is a public key, which cannot sign", path.display()),
        }
        Ok(())
    }

    /// Adds the identity in a Fabric MSP directory.
    pub fn add_member(&mut self, msp_id: &str, directory: &Path) -> anyhow::Result<()> {
        self.members.push(Signer::from_msp_dir(msp_id, directory)?);
        Ok(())
    }

    /// Adds the admin in a SubChain's identity directory.
    pub fn add_admin(&mut self, directory: &Path) -> anyhow::Result<()> {
        let identity = ChainIdentity::read(directory)?;
        let missing = || format!("{} has no admin.key", directory.display());
        self.members.push(identity.admin().with_context(missing)?.clone());
        Ok(())
    }

    /// Returns the identity that signs envelopes, for orderers that require a signature.
    pub(crate) fn sender(&self) -> Option<&Signer> {
        self.members.first()
    }

    /// Returns endorsements that a verifier with `policies` would accept, or `None` if these keys
    /// cannot satisfy the policy.
    pub(crate) fn endorse(
        &self,
        tx_id: &str,
        namespace: &TxNamespace,
        policies: &PolicySet,
    ) -> Option<Endorsements> {
        let others = [Endorser::None, Endorser::Msp(self.members.clone())];
        let candidates = others.iter().chain(&self.keys);
        let mut offers = candidates
            .map(|it| it.endorse(Endorsed { tx_id: TxId(tx_id), metadata: &[], namespace }));
        offers.find(|offer| {
            let (namespaces, endorsements) = (vec![namespace.clone()], vec![offer.clone()]);
            let trial = TxWithRef {
                r#ref: Some(TxRef { tx_id: tx_id.into(), ..TxRef::default() }),
                content: Some(Tx { namespaces, endorsements, metadata: Vec::new() }),
            };
            policies.judge(&[trial]) == [Status::COMMITTED]
        })
    }
}
