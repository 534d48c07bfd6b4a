//! Tests of the routes that show and change the config. Each response is checked against the
//! OpenAPI document.

use std::{fs, net::TcpListener, time::Duration};

use selvage_config::Witness;
use selvage_event::Event;
use selvage_identity::{Organization, file};
use selvage_tlog::VerifierKey;
use serde_json::json;

use super::{Server, event};

#[tokio::test]
async fn server_with_the_admin_key_changes_the_config_and_lists_the_changes() {
    let server = Server::start().await;
    let first = server.get("config").await.expect(200);
    assert_eq!((&first["sequence"], first["keys"].as_array().unwrap().len()), (&json!(0), 6));
    assert_eq!(server.post("config/name-keys", "").await.expect(200), first);

    let root = Organization::new("Acme").authority.certificate_pem().to_owned();
    let acme = json!({"name": "Acme", "root_certificates": [root]});
    let joined = server.post("config/organisations", &acme).await.expect(200);
    assert_eq!(joined["organisations"][0]["root_certificates"], acme["root_certificates"]);
    for path in [
        "config/rotate?key=checkpoint",
        "config/rotate?key=checkpoint&finish=true",
        "config/organisations/remove?name=Acme",
    ] {
        server.post(path, "").await.expect(200);
    }
    let server = server.restart().await;
    server.order(event("P-1")).await;
    let last = server.get("config").await.expect(200);
    let changes = last["changes"].as_array().unwrap().iter().map(|it| it["changes"][0].clone());
    let expected = [
        "added the organisation Acme",
        "rotated the checkpoint key",
        "retired the older checkpoint keys",
        "removed the organisation Acme",
    ];
    assert_eq!(Vec::from_iter(changes), expected);
}

#[tokio::test]
async fn change_that_cannot_be_made_is_refused_with_its_cause() {
    let server = Server::start().await;
    let named = |name| json!({"name": name, "root_certificates": ["text"]}).to_string();
    for (path, body, status, words) in [
        ("config/rotate", String::new(), 422, "Give orderer"),
        ("config/rotate?key=admin&finish=true", String::new(), 422, "second step"),
        ("config/organisations", named("Acme"), 422, "root certificates must be intact PEM"),
        ("config/organisations", named("a/b"), 422, "not an organisation's name"),
        ("config/organisations", "{}".into(), 422, "missing field `name`"),
        ("config/organisations/remove?name=Acme", String::new(), 404, "no organisation 'Acme'"),
        ("config/organisations/remove?name=Selvage", String::new(), 422, "runs the chain"),
        ("config", json!({"envelope": "*"}).to_string(), 422, "base64"),
        ("config", json!({"envelope": "AAAA"}).to_string(), 422, "not a CONFIG envelope"),
    ] {
        server.post(path, body).await.refuses(status, words);
    }
    let rotate = async || server.post("config/rotate?key=orderer", "").await.expect(409);
    server.post("lockdown", "").await.expect(200);
    assert_eq!(rotate().await["reason"], "locked_down");
    let chain = server.api.chain("default").unwrap();
    fs::remove_file(chain.identity_path().unwrap().join(file::ADMIN_KEY)).unwrap();
    assert_eq!(rotate().await["reason"], "no_admin_key");
    assert_eq!(server.get("config").await.expect(200)["sequence"], 0);
}

#[tokio::test]
async fn old_checkpoint_key_is_retired_before_a_witness_has_the_new_one_only_by_force() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let key = VerifierKey::of_log("slow", [1; 32]).to_string();
    let witness = Witness { url, key, ..Witness::default() };
    let server = Server::with(|config| config.witnesses = vec![witness]).await;
    server.post("config/rotate?key=checkpoint", "").await.expect(200);

    let finish = "config/rotate?key=checkpoint&finish=true";
    let refusal = server.post(finish, "").await.expect(409);
    assert_eq!(refusal["reason"], "awaiting_witnesses");
    assert!(refusal["message"].as_str().unwrap().contains("yet: slow."), "{refusal}");
    let forced = server.post(&format!("{finish}&force=true"), "").await.expect(200);
    assert_eq!(forced["sequence"], 2);
    assert_eq!(server.post(finish, "").await.expect(200), forced);
}

#[tokio::test]
async fn leader_endorses_again_only_the_events_from_before_a_rotation() {
    let server = Server::start().await;
    let chain = server.api.chain("default").unwrap();
    let event = Event::system("id", "test", "{}", Duration::ZERO).unwrap();
    let envelope = || crate::intake::envelope(&chain, &event).ok().unwrap();
    for _ in 0..2 {
        let earlier = envelope();
        assert_eq!(chain.keys().endorse_if_outdated(&earlier), None);
        server.post("config/rotate?key=endorser", "").await.expect(200);
        let renewed = chain.keys().endorse_if_outdated(&earlier).unwrap();
        assert_eq!(
            [renewed, envelope()].map(|it| chain.keys().endorse_if_outdated(&it)),
            [None, None]
        );
    }
}
