//! The verifier's stream: policy updates, the order of answers, and invalid requests.

use futures_util::stream;
use prost::Message;
use selvage_identity::{EddsaKey, Endorser, Key, rule};
use selvage_ledger::{BlockNumber, Height, envelope};
use selvage_proto::{
    applicationpb::{Tx, TxNamespace},
    packed::servicepb as packed,
};
use tonic::Code;

use super::*;

const GOOD: Status = Status::COMMITTED;
const BAD: Status = Status::SIGNATURE_INVALID;

fn tx(index: u32, endorser: &Endorser, metadata: &[&'static str]) -> TxWithRef {
    let namespaces = vec![TxNamespace { ns_id: "ns".into(), ..Default::default() }];
    let metadata = metadata.iter().map(|item| Bytes::from(*item)).collect();
    let mut tx = Tx { namespaces, metadata, ..Default::default() };
    let tx_id = format!("tx-{index}");
    endorser.endorse_tx(&tx_id, &mut tx);
    TxWithRef { r#ref: Some(Height::new(BlockNumber(1), index).tx_ref(tx_id)), content: Some(tx) }
}

fn changed(mut tx: TxWithRef, change: impl FnOnce(&mut Tx)) -> TxWithRef {
    change(tx.content.as_mut().unwrap());
    tx
}

fn ecdsa() -> Endorser {
    Endorser::Ecdsa(Key::generate())
}

#[tokio::test]
async fn metadata_is_signed_unless_the_setting_says_otherwise() {
    let endorser = ecdsa();
    let signed = tx(0, &endorser, &["note"]);
    let altered = changed(signed.clone(), |tx| tx.metadata[0] = "nose".into());
    let added = changed(tx(1, &endorser, &[]), |tx| tx.metadata.push("note".into()));
    for (metadata_signed, expected) in [(true, [GOOD, BAD, BAD]), (false, [BAD, BAD, GOOD])] {
        let verifier = Running::start(Verifier { metadata_signed, ..Default::default() }).await;
        let mut stream = verifier.open().await;
        stream.send(policy("ns", endorser.policy()), vec![]);
        assert_eq!(
            stream.judge(vec![signed.clone(), altered.clone(), added.clone()]).await,
            expected
        );
    }
}

#[tokio::test]
async fn incomplete_requests_are_invalid_and_harm_no_other() {
    let (mut stream, endorser) = (Stream::open().await, ecdsa());
    stream.send(policy("ns", endorser.policy()), vec![]);
    let good = tx(0, &endorser, &[]);
    let requests = vec![
        changed(good.clone(), |tx| tx.endorsements[0].endorsements_with_identity.clear()),
        changed(good.clone(), |tx| tx.endorsements.clear()),
        TxWithRef { r#ref: None, ..good.clone() },
        TxWithRef { content: None, ..good.clone() },
        good,
    ];
    assert_eq!(stream.judge(requests).await, [BAD, BAD, BAD, BAD, GOOD]);
}

#[tokio::test]
async fn lone_transactions_are_answered_one_by_one() {
    let (mut stream, endorser) = (Stream::open().await, ecdsa());
    stream.send(policy("ns", endorser.policy()), vec![]);
    for index in 0..300 {
        assert_eq!(stream.judge(vec![tx(index, &endorser, &[])]).await, [GOOD]);
    }
}

#[tokio::test]
async fn eddsa_key_of_the_wrong_length_is_accepted_and_verifies_nothing() {
    let (mut stream, key) = (Stream::open().await, EddsaKey::generate());
    let request = tx(0, &Endorser::Eddsa(key.clone()), &[]);
    for (length, expected) in [(31, BAD), (32, GOOD), (33, BAD), (0, BAD)] {
        let mut public = key.public().to_vec();
        public.resize(length, 0);
        stream.send(policy("ns", rule::threshold("EDDSA", public)), vec![]);
        assert_eq!(stream.judge(vec![request.clone()]).await, [expected]);
    }
}

#[tokio::test]
async fn scheme_none_still_passes_after_a_config_update() {
    let mut stream = Stream::open().await;
    let mut channel = selvage_identity::Channel::new("test", 1, &["127.0.0.1:7050"]);
    stream.send(config(channel.config_entry()), vec![]);
    stream.send(policy("ns", Endorser::None.policy()), vec![]);

    let entry = channel.update(|channel| channel.snapshots = true);
    let content = Some(envelope::config_tx(entry.clone()));
    let update =
        TxWithRef { r#ref: Some(Height::new(BlockNumber(1), 0).tx_ref("config-1")), content };
    assert_eq!(stream.judge(vec![update]).await, [GOOD]);
    stream.send(config(entry), vec![]);
    assert_eq!(stream.judge(vec![tx(1, &Endorser::None, &[])]).await, [GOOD]);
}

#[tokio::test]
async fn backlog_is_answered_in_order_each_batch_by_the_policy_of_its_time() {
    let (stream, keys) = (Stream::open().await, [ecdsa(), ecdsa()]);
    let (mut expected, mut index) = (Vec::new(), 0);
    for batch in 0..200 {
        let in_force = batch / 7 % 2;
        let (mut requests, mut status) = (Vec::new(), Vec::new());
        for _ in 0..if batch % 50 == 0 { 300 } else { batch % 4 } {
            index += 1;
            let request = tx(index, &keys[index as usize % 2], &[]);
            let verdict = if index as usize % 2 == in_force { GOOD } else { BAD };
            status.push(verdict.of(request.r#ref.clone().unwrap()));
            requests.push(request);
        }
        expected.extend((!status.is_empty()).then_some(TxStatusBatch { status }));
        stream.send(policy("ns", keys[in_force].policy()).filter(|_| batch % 7 == 0), requests);
    }

    // Every batch is still answered after the client closes its side of the stream.
    let Stream { requests, mut answers } = stream;
    drop(requests);
    for batch in expected.into_iter().map(Some).chain([None]) {
        assert_eq!(within("an answer", answers.message()).await.unwrap(), batch);
    }
}

#[tokio::test]
async fn bad_update_ends_only_its_own_stream_and_names_the_cause() {
    let (verifier, endorser) = (Running::start(Verifier::default()).await, ecdsa());
    let mut bystander = verifier.open().await;
    bystander.send(policy("ns", endorser.policy()), vec![]);

    for (update, cause) in [
        (policy("ns", rule::threshold("RSA", "key")), "\"ns\" cannot be used: the scheme \"RSA\""),
        (policy("_meta", endorser.policy()), "\"_meta\" is not the id"),
        (config(Bytes::new()), "config cannot be used: the envelope's header is missing"),
    ] {
        let mut stream = verifier.open().await;
        // The policy that was sent on the other stream does not apply to this one.
        assert_eq!(stream.judge(vec![tx(0, &endorser, &[])]).await, [BAD]);
        stream.send(update, vec![tx(1, &endorser, &[])]);
        let status = stream.answer().await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(cause), "{status}");
    }
    assert_eq!(bystander.judge(vec![tx(2, &endorser, &[])]).await, [GOOD]);
}

#[tokio::test]
async fn stop_ends_open_streams() {
    let verifier = Running::start(Verifier::default()).await;
    let mut stream = verifier.open().await;
    verifier.stop.cancel();
    assert_eq!(stream.answer().await.unwrap_err().code(), Code::Unavailable);
    within("the verifier to stop", verifier.task).await.unwrap().unwrap();
}

/// Fabric-X treats a field of the wrong wire type as an unknown field and forwards it, so the
/// verifier must accept it.
#[tokio::test]
async fn field_of_the_wrong_wire_type_is_skipped() {
    let (verifier, endorser) = (Running::start(Verifier::default()).await, ecdsa());
    let content_with_a_number_for_namespaces = b"\x12\x02\x08\x01";
    let request =
        [&tx(0, &endorser, &[]).encode_to_vec()[..], content_with_a_number_for_namespaces];
    let batch = packed::VerifierBatch {
        update: policy("ns", endorser.policy()),
        requests: vec![request.concat().into()],
        ..Default::default()
    };
    let mut client = packed::verifier_client::VerifierClient::new(verifier.channel.clone());
    let mut answers = client.start_stream(stream::iter([batch])).await.unwrap().into_inner();
    let answer = within("an answer", answers.message()).await.unwrap().unwrap();
    assert_eq!(Status(answer.status[0].status), GOOD);
}
