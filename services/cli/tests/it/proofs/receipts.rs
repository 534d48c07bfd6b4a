//! Tests getting receipts, and verifying them offline.

use std::fs;

use super::*;

#[tokio::test]
async fn a_receipt_proves_its_event_after_the_server_is_gone() {
    let mut node = Node::dev().await;
    node.order("erp-1").await;
    let receipt = node.run("proof get erp-1 --chain default --url URL").await.expect(0, "");
    node.run("proof get erp-2 --url URL").await.expect(1, "not found");
    node.run("proof genesis --url URL --output genesis.block").await.expect(0, "");
    node.run("proof genesis --url URL --chain main_chain --output other.block").await.expect(0, "");
    node.run("proof genesis --url URL --output genesis.block").await.expect(0, "");
    let over = "proof genesis --url URL --chain main_chain --output genesis.block";
    node.run(over).await.expect(1, "genesis.block: it exists");
    node.kill().await;

    fs::write(node.path("good.json"), &receipt).unwrap();
    fs::write(node.path("bad.json"), receipt.replace("412.5", "412.6")).unwrap();
    let verify = async |receipt: &str, genesis: &str| {
        node.run(&format!("proof verify {receipt} --genesis {genesis}")).await
    };
    let event = verify("good.json", "genesis.block").await.expect(0, "entry 0 of block 2");
    let event: Value = serde_json::from_str(&event).unwrap();
    assert_eq!((&event["event_id"], &event["details"]), (&json!("erp-1"), &json!({"kg": 412.5})));
    verify("good.json", "data/default/identity/genesis.block").await.expect(0, "verified");

    assert_eq!(verify("bad.json", "genesis.block").await.expect(1, "its `event` is not"), "");
    verify("good.json", "other.block").await.expect(1, "another chain");
    verify("good.json", "good.json").await.expect(1, "good.json is not a chain's block 0");
    verify("none.json", "genesis.block").await.expect(1, "cannot read none.json");
}

/// Saves the output of a command in the node's directory.
async fn save(node: &Node, line: &str, file: &str) -> String {
    let output = node.run(&format!("{line} --url URL")).await.expect(0, "");
    fs::write(node.path(file), &output).unwrap();
    output
}

#[tokio::test]
async fn a_receipt_proves_the_outcome_and_the_senders_signature() {
    let node = Node::dev().await;
    node.run("key generate sender.pem").await.expect(0, "");
    node.run("event send P-1 packed kg=1 --id won --key sender.pem --url URL").await.expect(0, "");
    let lost = NewEvent::new("P-1", "packed").id("lost").if_new();
    node.chain().submit(&lost, Some(Wait::Ordered)).await.unwrap();
    save(&node, "proof get won", "won.json").await;
    save(&node, "proof get lost --wait committed", "lost.json").await;
    save(&node, "proof get lost --wait ordered", "cut.json").await;
    node.run("proof get won --witnessed --url URL").await.expect(1, "has no witnesses");
    node.run("proof genesis --url URL --output genesis").await.expect(0, "");

    let verify =
        async |rest: &str| node.run(&format!("proof verify --genesis genesis {rest}")).await;
    verify("won.json --require committed").await.expect(0, "outcome  committed");
    verify("won.json").await.expect(0, r#"its signature holds (jws), for the chain "default""#);
    save(&node, "proof bundle --entity P-1", "bundle").await;
    verify("bundle").await.expect(0, r#"1: its signature holds, for the chain "default""#);
    assert_eq!(verify("lost.json").await.expect(1, "changed nothing: its outcome is conflict"), "");
    let event = verify("lost.json --require ordered").await.expect(0, "outcome  conflict");
    assert!(event.contains(r#""event_id":"lost""#), "{event}");
    verify("cut.json").await.expect(1, "does not prove its outcome");
    verify("cut.json --require ordered").await.expect(0, "it proves ordering only");
}

#[tokio::test]
async fn a_chain_without_a_committer_proves_ordering_and_says_why() {
    let mut node = Node::new(&["start", "ordering"], "default");
    node.start().await;
    node.order("e").await;
    let got = node.run("proof get e --url URL").await;
    fs::write(node.path("e.json"), got.expect(0, "because the chain has no Committer")).unwrap();
    node.run("proof get e --wait committed --url URL").await.expect(1, "has no Committer");
    node.run("proof genesis --url URL --output genesis").await.expect(0, "");
    node.run("proof verify e.json --genesis genesis").await.expect(0, "it proves ordering only");
    let strict = "proof verify e.json --genesis genesis --require committed";
    node.run(strict).await.expect(1, "no Committer has signed its outcome");
}

#[tokio::test]
async fn stored_receipts_verify_and_say_what_the_check_had() {
    let node = Node::new(&["dev"], "default");
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../clients/fixtures");
    std::os::unix::fs::symlink(fixtures, node.path("f")).unwrap();
    let old = node.run("proof verify f/0.1.0/receipt.json --genesis f/0.1.0/genesis.block").await;
    old.expect(0, "it proves ordering only, because a receipt of version 1 has no outcome");

    let key = fs::read_to_string(node.path("f/version-2/witness.key")).unwrap();
    let (witness, later) =
        (format!(" --witness {}", key.trim()), " --configs f/version-2/committed.json");
    for (name, flags, code, words) in [
        ("committed", "", 0, "configs  up to block 6, from the file itself"),
        ("committed", &*witness, 0, "witness  witness.example cosigned a checkpoint of 8 blocks"),
        ("cut", &*witness, 1, "it has no witnessed checkpoint"),
        ("conflict", "", 1, "its outcome is conflict"),
        ("stolen", "", 0, "configs  only block 0, from the file itself"),
        ("stolen", later, 1, "signed with a key that the chain replaced in block 4"),
        ("early", "", 0, "outcome  committed"),
        ("early", later, 1, "outcome is signed with a key that the chain replaced in block 6"),
        ("early", &*format!("{later} --require ordered"), 0, "configs  up to block 6, as given"),
    ] {
        let files = format!("f/version-2/{name}.json --genesis f/version-2/genesis.block");
        node.run(&format!("proof verify {files}{flags}")).await.expect(code, words);
    }
}

#[tokio::test]
async fn a_bundle_proves_the_events_of_a_search() {
    let node = Node::dev().await;
    let event = |number: usize| {
        let details = json!({"lot": if number.is_multiple_of(3) { "008" } else { "007" }});
        NewEvent::new(format!("P-{number}"), "packed")
            .id(format!("e{number}"))
            .details(&details)
            .unwrap()
    };
    let (chain, wait) = (node.chain(), Some(Wait::Committed));
    chain.submit_bulk(&Vec::from_iter((0..9).map(event)), wait).await.unwrap();
    chain.submit_atomic(&Vec::from_iter((9..12).map(event)), wait).await.unwrap();
    chain.submit(&event(1).id("lost").if_new(), wait).await.unwrap();
    let bundle = save(&node, "proof bundle lot=007", "good").await;
    save(&node, "proof bundle lot=007 --status any", "mixed").await;
    save(&node, "proof configs", "configs").await;
    assert_eq!(node.run("proof bundle lot=9 --url URL").await.expect(1, "no event matches"), "");
    node.run("proof genesis --url URL --output genesis").await.expect(0, "");
    assert_eq!(bundle.lines().filter(|line| line.starts_with(r#"{"entry""#)).count(), 7);

    let verify =
        async |rest: &str| node.run(&format!("proof verify --genesis genesis {rest}")).await;
    let ids = |output: String| {
        let id = |line| serde_json::from_str::<Value>(line).unwrap()["event_id"].take();
        Value::from_iter(output.lines().map(id))
    };
    let expected = json!(["e1", "e2", "e4", "e5", "e7", "e8", "e10", "e11"]);
    let caveat = "does not prove that no other event matches";
    assert_eq!(ids(verify("good --configs configs").await.expect(0, caveat)), expected);
    assert_eq!(
        ids(verify("mixed").await.expect(1, r#"event "lost": the event changed"#)),
        expected
    );
    verify("mixed --require ordered").await.expect(0, "outcome  1: conflict");

    // P-0 was the first to get its lot, and now has the newest event.
    chain.submit(&NewEvent::new("P-0", "moved").id("moved"), wait).await.unwrap();
    save(&node, "proof bundle lot=008 --current", "current").await;
    assert_eq!(ids(verify("current").await.expect(0, caveat)), json!(["e3", "e6", "e9", "moved"]));

    let reformatted = format!("\u{feff}{}", bundle.replace(",\"", ",\r\n  \""));
    let utf16 = Vec::from_iter(reformatted.encode_utf16().flat_map(u16::to_le_bytes));
    let cut = &bundle[..bundle.trim_end().rfind('\n').unwrap()];
    for (content, code, words) in [
        (&utf16[..], 0, "verified: 8 events"),
        (cut.as_bytes(), 1, "it is cut short"),
        (bundle.replacen("P-4", "P-6", 1).as_bytes(), 1, "its `event` is not"),
    ] {
        fs::write(node.path("other"), content).unwrap();
        verify("other").await.expect(code, words);
    }
}

#[tokio::test]
async fn receipts_of_every_era_verify_from_the_same_block_0() {
    let (node, roles) = (Node::dev().await, ["orderer", "endorser", "admin", "outcome"]);
    node.run("proof genesis --url URL --output genesis").await.expect(0, "");
    for role in roles {
        node.order(role).await;
        save(&node, &format!("proof get {role}"), &format!("{role}.old")).await;
        node.run(&format!("chain rotate {role} --url URL")).await.expect(0, "");
    }
    save(&node, "proof configs", "configs").await;
    save(&node, "proof bundle --entity P-1", "bundle").await;
    let verify = async |rest: &str| {
        node.run(&format!("proof verify --genesis genesis --require committed {rest}")).await
    };
    verify("bundle --configs configs").await.expect(0, "outcome  4: committed");
    verify("bundle").await.expect(0, "replaced the key that signed the event's block");
    for role in roles {
        save(&node, &format!("proof get {role}"), "new").await;
        verify("new --configs configs").await.expect(0, "as given");
        verify(&format!("{role}.old")).await.expect(0, "outcome  committed");
        verify(&format!("{role}.old --configs configs")).await.expect(1, "get the receipt again");
    }
}
