//! Tests of the check of an event's own signature.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use selvage_event::{
    Event, Expected, RawEvent, Scheme,
    json::{Json, Style},
    jws,
};
use selvage_proof::{
    ConfigPath, Proved, Receipt, Require, Sender, Shortfall, Trust,
    bundle::{Reader, Writer, further_receipts},
};

use super::*;

const FIELDS: &str = r#""entity_id":"P-1","event_type":"packed","details":{"kg":412.5,"payload":"p"},"event_id":"e""#;

/// Returns the event that a chain stores for a request signed with `scheme`.
fn signed(scheme: Scheme) -> Event {
    let pair = Ed25519KeyPair::generate().unwrap();
    let unsigned = format!(r#"{FIELDS},"sender":"{}""#, hex::encode(pair.public_key()));
    let with_signature = |message: &[u8]| {
        format!(r#"{{{unsigned},"signature":"{}"}}"#, hex::encode(pair.sign(message)))
    };
    let text = match scheme {
        Scheme::Jws => {
            let key = jws::Key::from_pkcs8(pair.to_pkcs8().unwrap().as_ref()).unwrap();
            key.sign(&format!("{{{FIELDS}}}"), "orders").unwrap()
        }
        Scheme::HieraChain => with_signature(
            &Json::parse(&format!("{{{unsigned}}}"), 9).unwrap().to_vec(Style::Signed),
        ),
        Scheme::Payload => with_signature(b"p"),
    };
    let sent = RawEvent::parse(&text).unwrap();
    let (request, time) = (sent.request(Form::Plain, "orders").unwrap(), Duration::from_secs(9));
    request.admit(Admission { id: "e", time, submitter: Default::default() })
}

/// Verifies the receipt of `event`, which the chain's own orderer has put in a block.
fn prove(event: &Event) -> Proved {
    let mut chain = chain(&OURS, 1);
    seal(
        &OURS,
        &mut chain,
        vec![event.wrap("orders", "events", |_| Endorsements::default())],
        |_| (),
    );
    let receipt = Receipt::issue(&ConfigPath::new(&GENESIS), "events", &chain[2], 0, &event.id);
    receipt.unwrap().verify(&GENESIS, "events").unwrap()
}

#[test]
fn a_signature_of_each_scheme_holds() {
    for expected in [Scheme::Jws, Scheme::HieraChain, Scheme::Payload] {
        let Sender::Signed { scheme, chain, .. } = prove(&signed(expected)).sender else {
            panic!("{expected:?}")
        };
        assert_eq!((scheme, chain), (expected, (expected == Scheme::Jws).then(|| "orders".into())));
    }
    let unsigned = Event::read(&entry_in("events", "e"), "events").unwrap();
    assert_eq!(prove(&unsigned).sender, Sender::Unsigned);
}

#[test]
fn a_chain_cannot_change_what_a_sender_signed() {
    for event in [Scheme::Jws, Scheme::HieraChain].map(signed) {
        let json = str::from_utf8(&event.json).unwrap();
        let with_json = |json: String| Event { json: json.into(), ..event.clone() };
        for forged in [
            with_json(json.replacen("412.5", "312.5", 1)),
            with_json(json.replace("412.5", "312.5")),
            with_json(json.replacen('{', r#"{"occurred_at":"2026-01-01T00:00:00Z","#, 1)),
            with_json(json.replace(r#""signature":"#, r#""removed":"#)),
            Event { entity: "P-2".into(), ..event.clone() },
            Event { id: "other".into(), ..event.clone() },
            Event { expected: Expected::Absent, ..event.clone() },
        ] {
            let proved = prove(&forged);
            assert_eq!(proved.sender, Sender::Forged, "{forged:?}");
            assert_eq!(proved.check(Require::default()), Err(Shortfall::Forged));
        }
    }
}

#[test]
fn a_chain_cannot_pass_off_a_weak_scheme_as_a_strong_one() {
    let event = signed(Scheme::Payload);
    let json =
        str::from_utf8(&event.json).unwrap().replacen('{', r#"{"signature_scheme":"jws","#, 1);
    assert_eq!(prove(&Event { json: json.into(), ..event }).sender, Sender::Forged);
}

#[test]
fn a_signature_holds_until_it_or_a_value_that_it_covers_is_missing() {
    for mut event in [Scheme::Jws, Scheme::HieraChain, Scheme::Payload].map(signed) {
        let values = event.conceal(&["kg".into()]).unwrap();
        let disclosures = Vec::from_iter(values.iter().map(selvage_event::erasable::disclosure));
        let (mut chain, entry) =
            (chain(&OURS, 1), event.wrap("orders", "events", |_| Default::default()));
        assert!(!String::from_utf8_lossy(&entry).contains("412.5"));
        seal(&OURS, &mut chain, vec![entry], |_| ());
        let bare = Receipt::issue(&ConfigPath::new(&GENESIS), "events", &chain[2], 0, "e").unwrap();
        assert_eq!(bare.namespace().as_deref(), Some("events"));
        let further = |ids: [&str; 2]| further_receipts(&bare, "events", &ids.map(String::from));
        assert_eq!((further(["first", "e"]), further(["e", "other"])), (vec!["e".into()], vec![]));
        let with = |disclosures| bare.clone().with_disclosures("events", disclosures);
        let prove = |disclosures| with(disclosures).verify(&GENESIS, "events").unwrap();

        let whole = prove(&disclosures);
        assert!(matches!(whole.sender, Sender::Signed { .. }) && whole.undisclosed.is_empty());
        let lines = Writer::default().add(bare.clone(), "events", &["e".into()], &disclosures);
        let (lines, trust) = (lines.unwrap(), Trust::new(&GENESIS, "events"));
        let mut reader = Reader::start(lines.lines().next().unwrap(), &trust).unwrap();
        assert_eq!(lines.lines().skip(1).find_map(|it| reader.read(it).unwrap()), Some(whole));
        assert!(!serde_json::to_string(&with(&[])).unwrap().contains("disclosures"));
        for (some, undisclosed) in [(&disclosures[..1], 0), (&disclosures[1..], 1), (&[], 1)] {
            let proved = prove(some);
            assert_eq!((proved.sender, proved.undisclosed.len()), (Sender::Erased, undisclosed));
        }

        let text = serde_json::to_string(&with(&disclosures)).unwrap();
        let twice = format!(r#""disclosures":["{}","#, disclosures[0]);
        for forged in [
            text.replacen("412.5", "312.5", 1),
            text.replace(r#""disclosures":["#, &twice),
            text.replace(&disclosures[0], &disclosures[0][1..]),
        ] {
            assert!(Receipt::parse(forged.as_bytes()).unwrap().verify(&GENESIS, "events").is_err());
        }
    }
}
