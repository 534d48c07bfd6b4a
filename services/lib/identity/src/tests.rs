//! Tests of chain identities, signers and certificates.

mod changes;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use prost::Message;
use selvage_ledger::{BlockNumber, Height, Status, block, envelope};
use selvage_policy::{ChannelConfig, PolicySet};
use selvage_proto::{
    applicationpb::{ConfigTransaction, Tx},
    common::{ChannelHeader, Payload, SignatureHeader},
    servicepb::{TxWithRef, VerifierUpdates},
};
use selvage_signature::ecdsa::{self, Form};
use sha2::{Digest, Sha256};

use crate::*;

fn chain() -> ChainIdentity {
    ChainIdentity::generate("orders", "orders.svc:7050", &[]).unwrap()
}

#[test]
fn new_chain_signs_good_blocks_and_only_its_admin_creates_namespaces() {
    let chain = chain();
    let entry = chain.setup_entry().unwrap();
    let mut first = block::new(BlockNumber(1), b"previous", vec![entry.clone()]);
    chain.orderer().sign_block(&mut first, 0, "time and root".into());
    ChannelConfig::from_block(chain.genesis())
        .unwrap()
        .verify_block(&first, BlockNumber(0))
        .unwrap();

    let scanned = envelope::scan(entry).unwrap();
    let setup = Tx::decode(scanned.data).unwrap();
    let write = &setup.namespaces[0].read_writes[0];
    assert_eq!(
        (&write.key[..], &write.value),
        (&b"events"[..], &chain.endorser().unwrap().policy())
    );

    let mut by_reader = setup.clone();
    Endorser::Msp(vec![chain.reader().unwrap().clone()])
        .endorse_tx(scanned.tx_id.0, &mut by_reader);
    let envelope = block::entries(chain.genesis())[0].clone();
    let config = Some(ConfigTransaction { envelope, version: 0 });
    let mut set = PolicySet::new(Arc::default(), true);
    set.apply(&VerifierUpdates { config, namespace_policies: None }).unwrap();
    let r#ref = Some(Height::new(BlockNumber(1), 0).tx_ref(scanned.tx_id));
    let txs = [setup, by_reader].map(|tx| TxWithRef { r#ref: r#ref.clone(), content: Some(tx) });
    assert_eq!(set.judge(&txs), [Status::COMMITTED, Status::SIGNATURE_INVALID]);
}

#[test]
fn directory_keeps_an_identity_private_and_is_never_overwritten() {
    let (parent, first) = (tempfile::tempdir().unwrap(), chain());
    let directory = parent.path().join("new/identity");
    first.write(&directory).unwrap();
    chain().write(&directory).unwrap_err();

    let read = ChainIdentity::read(&directory).unwrap();
    assert_eq!((read.to_files(), read.cluster_key()), (first.to_files(), first.cluster_key()));
    assert_ne!(read.cluster_key(), chain().cluster_key());
    let key = fs::metadata(directory.join(file::ORDERER_KEY)).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(parent.path().join("new")).unwrap().count(), 1);
}

#[test]
fn supplied_genesis_needs_only_a_signer_who_can_sign_alone() {
    let supply = |channel: Channel| {
        let signer = &channel.orderers[0].signer;
        let files = [
            (file::GENESIS.into(), channel.genesis().encode_to_vec()),
            (file::ORDERER_CERTIFICATE.into(), signer.certificate_pem().into()),
            (file::ORDERER_KEY.into(), signer.key().to_pem().into()),
        ];
        ChainIdentity::from_files(&files.into())
    };
    let chain = supply(Channel::new("own", 2, &["a:1"])).unwrap();
    assert_eq!((chain.channel_id(), chain.orderer().msp_id()), ("own", "Orderers"));
    assert!(chain.endorser().is_none() && chain.setup_entry().is_none());

    let error = supply(Channel::new("own", 2, &["a:1", "a:2"])).unwrap_err();
    assert!(matches!(error, Error::File(_, cause) if matches!(*cause, Error::NotOrderer)));
}

#[test]
fn faulty_file_is_named() {
    let files = chain().to_files();
    for (name, content, message) in [
        (file::FORMAT, "2\n".into(), "has format \"2\""),
        (file::GENESIS, "text".into(), "cannot use genesis.block"),
        (file::ORDERER_KEY, "text".into(), "cannot use orderer.key"),
        (file::ORDERER_KEY, Key::generate().to_pem(), "cannot use orderer.crt"),
        (file::CLUSTER_KEY, "secret".into(), "cannot use cluster.key"),
        (file::CHECKPOINT_KEY, Key::generate().to_pem(), "cannot use checkpoint.key"),
        (file::NAMESPACE, "Events".into(), "cannot use namespace"),
        (file::NAMESPACE, "eve".into(), "setup.envelope does not create"),
    ] {
        let mut files = files.clone();
        files.insert(name.into(), content.into_bytes());
        let error = ChainIdentity::from_files(&files).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn chain_is_not_made_from_a_bad_name_endpoint_or_root() {
    for (name, endpoint, roots) in
        [("1st", "a:1", vec![]), ("a", "nowhere", vec![]), ("a", "a:1", vec!["text".into()])]
    {
        let error = ChainIdentity::generate(name, endpoint, &roots).unwrap_err();
        assert!(matches!(error, Error::Config(_)), "{error:?}");
    }
}

#[test]
fn signer_from_an_msp_directory_with_byte_order_marks_signs_envelopes() {
    let (directory, member) = (tempfile::tempdir().unwrap(), Organization::new("Org1").member);
    let put = |path: &str, content: &str| {
        let path = directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("\u{feff}{content}")).unwrap();
    };
    put("signcerts/cert.pem", member.certificate_pem());
    put("keystore/a_sk", &Key::generate().to_pem());
    let error = Signer::from_msp_dir("Org1", directory.path()).unwrap_err();
    assert!(error.to_string().contains("keystore is missing"), "{error}");

    put("keystore/b_sk", &member.key().to_pem());
    let signer = Signer::from_msp_dir("Org1", directory.path()).unwrap();
    let envelope = signer.envelope(ChannelHeader::default(), "data".into());
    let header = Payload::decode(envelope.payload.clone()).unwrap().header.unwrap();
    let creator = SignatureHeader::decode(header.signature_header).unwrap().creator;
    assert_eq!(creator, member.identity().encode_to_vec());
    let public = rcgen::PublicKeyData::subject_public_key_info(member.key());
    let public = ecdsa::Key::from_spki(&public).unwrap();
    assert!(public.verify(&Sha256::digest(&envelope.payload), &envelope.signature, Form::LowS));
}

#[test]
fn tls_certificate_has_the_given_names_and_validity() {
    let day = |n: u64| UNIX_EPOCH + Duration::from_secs(n * 86_400);
    let made = Authority::new("root", Validity::unlimited());
    let authority = Authority::from_pem(made.certificate_pem(), &made.key_pem()).unwrap();
    let validity = Validity { not_before: day(20_000), not_after: day(20_090) };
    let names = ["*.orders.svc", "127.0.0.1", "::1"];
    let leaf = authority.issue_tls(&names, validity).unwrap();

    assert_eq!(tls_names(&leaf.certificate_pem).unwrap(), names);
    assert_eq!(Validity::of(&leaf.certificate_pem).unwrap(), validity);
    assert!(authority.issue_tls(&["bücher"], validity).is_err());
    let mismatched = Authority::from_pem(made.certificate_pem(), &leaf.key_pem);
    assert!(matches!(mismatched, Err(Error::Mismatch)));
}

#[test]
fn key_is_found_after_its_curves_parameters() {
    let parameters =
        "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    let key = Key::generate();
    let read = Key::from_pem(&format!("{parameters}{}", key.to_pem())).unwrap();
    assert_eq!(read.public_pem(), key.public_pem());
    assert!(matches!(Key::from_pem(parameters), Err(Error::Key)));
}

#[test]
fn signer_from_single_line_pem_presents_a_certificate_that_verifiers_can_read() {
    let member = Organization::new("Org1").member;
    let key = Key::from_pem(&member.key().to_pem().replace('\n', " ")).unwrap();
    let signer = Signer::new("Org1", &member.certificate_pem().replace('\n', " "), key).unwrap();
    assert_eq!(signer.identity(), member.identity());
}

#[test]
fn batch_of_endorsements_has_each_signers_signature_of_each_transaction() {
    let chain = chain();
    let (key, signers) = (Key::generate(), [chain.orderer(), chain.reader().unwrap()]);
    let ids = Vec::from_iter((0..20).map(|n| format!("tx{n}")));
    let namespace = &Default::default();
    let all = Vec::from_iter(ids.iter().map(|id| selvage_ledger::digest::Endorsed {
        tx_id: selvage_ledger::TxId(id),
        metadata: &[],
        namespace,
    }));
    for (endorser, keys) in [
        (Endorser::Ecdsa(key.clone()), vec![&key]),
        (Endorser::Msp(signers.map(Signer::clone).into()), signers.map(Signer::key).into()),
    ] {
        let batch = endorser.endorse_many(&all);
        assert_eq!(batch.len(), all.len());
        for (endorsed, many) in all.iter().zip(batch) {
            let alone = endorser.endorse(*endorsed).endorsements_with_identity;
            assert_eq!(many.endorsements_with_identity.len(), keys.len());
            for ((many, alone), key) in many.endorsements_with_identity.iter().zip(alone).zip(&keys)
            {
                let public = ecdsa::Key::from_spki(&key.public_der()).unwrap();
                assert!(public.verify(&endorsed.digest(), &many.endorsement, Form::LowS));
                assert_eq!(many.identity, alone.identity);
            }
        }
    }
}
