//! Signing the messages between chains, and verifying them while the chains' keys change.
//!
//! Each chain signs with the key that signs its blocks, and verifies its peer against that peer's
//! certificate. So chains share no secret, and the ability to connect is not enough to impersonate
//! one. Replays are harmless, because a message or an answer that was once true stays true.
//!
//! A peer that has replaced its key sends its config blocks, in which the old key hands over to the
//! new one. This chain records the change as an event whose id is derived from the old certificate.
//! Every replica, and a restored chain, therefore finds the change and refuses the old key.

use std::path::Path;

use prost::Message;
use selvage_config::Peer;
use selvage_encoding::pem;
use selvage_event::{Event, json::decode as decode_text};
use selvage_identity::is_signed_by;
use selvage_ledger::TxId;
use selvage_proof::{Config, ConfigPath, Genesis, Hex};
use selvage_proto::{common::Block, selvage::v1::cross::Signed};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::{Chain, ledger::ReplicaLedger, setup};

/// The prefixes of the signed bytes. They start with a zero byte, which no protobuf message does,
/// so such a signature can never pass for a block's.
pub(crate) const MESSAGE_CONTEXT: &[u8] = b"\0selvage cross-chain letter\0";
const ANSWER_CONTEXT: &[u8] = b"\0selvage cross-chain answer\0";

/// Returns the prefix for signing the answer to a message. It includes the message's hash, so the
/// answer is valid for that message only.
pub(crate) fn context_of_answer(message: &Signed) -> Vec<u8> {
    [ANSWER_CONTEXT, &Sha256::digest(&message.message)].concat()
}

/// Decodes a message without verifying its signature.
pub(crate) fn decode<M: Message + Default>(signed: &Signed) -> tonic::Result<M> {
    M::decode(signed.message.clone()).map_err(|error| Status::invalid_argument(error.to_string()))
}

impl Chain {
    /// Signs `message` with the key in force, and adds the chain's config blocks if `with_configs`
    /// is set.
    pub(crate) async fn sign_for_peer(
        &self,
        context: &[u8],
        message: &impl Message,
        with_configs: bool,
    ) -> tonic::Result<Signed> {
        let message = message.encode_to_vec();
        let keys = self.keys();
        let lacking = || Status::unavailable("this replica lacks the orderer key in force");
        let signature =
            keys.orderer().ok_or_else(lacking)?.key().sign(&[context, &message].concat());
        let configs = match with_configs {
            true => self.config_path().await?.configs().map(|it| it.block().clone()).collect(),
            false => Vec::new(),
        };
        Ok(Signed { message: message.into(), signature, configs })
    }

    /// Verifies that `peer` signed the message, and decodes it. The peer's files are read on each
    /// call, so that a chain can start before its peers exist.
    pub(crate) async fn open_from_peer<M: Message + Default>(
        &self,
        peer: &Peer,
        context: &[u8],
        signed: &Signed,
    ) -> tonic::Result<M> {
        let (name, path) = (&peer.chain, &peer.certificate_path);
        let file = read(peer, path).await?;
        let configured = decode_text(&file).map_err(|it| unusable(peer, path, &it.message))?;
        let (configured, owned_name) = (configured.to_string(), name.clone());
        let look = move |ledger: &ReplicaLedger| newest_known(ledger, &owned_name, configured);
        let known = self.replica()?.ledger.read(look).await?;

        let bytes = [context, &signed.message].concat();
        let signs = |certificate: &str| {
            is_signed_by(certificate, &bytes, &signed.signature)
                .map_err(|error| unusable(peer, path, &error.to_string()))
        };
        if signs(&known)? {
            return decode(signed);
        }
        match successor(peer, &known, signed.configs.clone()).await? {
            Some(next) if signs(&next)? => self.record_change(name, &known, &next).await,
            _ => {
                return Err(Status::permission_denied(format!(
                    "a message is not signed by {name}, according to the certificate {} and the \
                     changes of key since",
                    path.display()
                )));
            }
        }
        decode(signed)
    }

    /// Records that the peer `name` has replaced the certificate `old`. If the chain cannot accept
    /// the event now, the peer proves the change again with its next message.
    async fn record_change(&self, name: &str, old: &str, new: &str) {
        let Ok(time) = self.setup.clock.certain_time() else { return };
        let details = json!({"peer": name, "certificate": new}).to_string();
        let event = Event::system(&change_id(name, old), "peer_key_changed", &details, time);
        self.submit(setup::wrap(self.identity(), &event.expect("the details are valid"))).await;
    }
}

/// Follows the recorded changes from `certificate`, and returns the last certificate. Performs
/// blocking I/O.
fn newest_known(
    ledger: &ReplicaLedger,
    name: &str,
    certificate: String,
) -> Result<String, crate::Error> {
    #[derive(Deserialize)]
    struct Stored {
        details: Details,
    }
    #[derive(Deserialize)]
    struct Details {
        certificate: String,
    }
    let (mut newest, mut followed) = (certificate, Vec::new());
    loop {
        let id = change_id(name, &newest);
        let next = ledger.records(TxId(&id))?.into_iter().find_map(|found| {
            let event = Event::read(&found.envelope, ledger.setup.identity.namespace())?;
            serde_json::from_slice::<Stored>(&event.json).ok()
        });
        // A peer that returns to an earlier key would make the changes a loop.
        match next.filter(|_| !followed.contains(&id)) {
            Some(next) => newest = next.details.certificate,
            None => return Ok(newest),
        }
        followed.push(id);
    }
}

/// Returns the id of the event that records the replacement of the peer's `certificate`.
fn change_id(name: &str, certificate: &str) -> String {
    let hash = Sha256::new_with_prefix(name).chain_update([0]).chain_update(der(certificate));
    format!("SYSTEM:peer-key:{}", Hex(hash.finalize().into()))
}

/// Returns the certificate in force after the config `blocks`, if the `known` certificate has handed
/// over to it.
async fn successor(peer: &Peer, known: &str, blocks: Vec<Block>) -> tonic::Result<Option<String>> {
    if blocks.len() < 2 {
        return Ok(None);
    }
    let mut pinned = None;
    if let Some(path) = &peer.genesis_path {
        let genesis = Genesis::decode(read(peer, path).await?);
        pinned = Some(genesis.map_err(|why| unusable(peer, path, &Causes(&why).to_string()))?);
    }
    let known = der(known);
    let verify = move || {
        let genesis = pinned.or_else(|| Genesis::new(&blocks[0]).ok())?;
        let mut path = ConfigPath::new(&genesis);
        blocks[1..].iter().try_for_each(|block| path.push(block)).ok()?;
        // Each config block is signed under the one before it. So if an earlier config names the
        // known certificate, its key has signed the next one.
        let names_known =
            |it: &Config| it.channel().orderer_certificate().is_some_and(|it| der(it) == known);
        path.configs().rev().skip(1).any(names_known).then_some(())?;
        path.latest().channel().orderer_certificate().map(Into::into)
    };
    Ok(blocking(verify).await)
}

/// Returns a certificate in DER, which does not depend on how its file was saved.
fn der(certificate: &str) -> Vec<u8> {
    pem::first(&pem::normalize(certificate)).map(|(_, der)| der).unwrap_or_default()
}

async fn read(peer: &Peer, path: &Path) -> tonic::Result<Vec<u8>> {
    tokio::fs::read(path).await.map_err(|error| unusable(peer, path, &error.to_string()))
}

fn unusable(peer: &Peer, path: &Path, why: &str) -> Status {
    let (chain, path) = (&peer.chain, path.display());
    Status::failed_precondition(format!("cannot use {path}, a file of the peer {chain}: {why}"))
}
