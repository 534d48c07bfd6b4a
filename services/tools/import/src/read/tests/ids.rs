//! Tests that the ids of imported rows never change, because chains keep them for ever.

use sha2::{Digest, Sha256};

use super::*;
use crate::read::row_id::event_id;

/// Computes the expected ids step by step, so that a change to any step fails this test.
#[test]
fn ids_are_the_same_in_every_release() {
    let hash = |parts: &[&str]| {
        let framed = parts.iter().map(|it| format!("\0\0\0\0\0\0\0{}{it}", it.len() as u8 as char));
        <[u8; 32]>::from(Sha256::digest(framed.collect::<String>()))
    };
    let outcome = read("Entity ID;event_type;Net kg;ok\nP-1;packed;412,50;TRUE\n");
    let digest =
        hash(&["entity_id", "P-1", "event_type", "packed", "net_kg", "412.5", "ok", "true"]);
    assert_eq!((outcome.digests[0], outcome.legacy_digests[0]), (digest, [digest; 2]));

    let file = r#"{"entity_id": "P", "event_type": "e", "details": {"at": [1.50, 0.100000000000000010], "lot": "26.10"}}"#;
    let (outcome, at) = (read(file), "[1.5,10000000000000001e-17]");
    let parts = |lot| hash(&["at", at, "entity_id", "P", "event_type", "e", "lot", lot]);
    assert_eq!(
        (outcome.digests[0], outcome.legacy_digests[0][0]),
        (parts("\"26.10\""), parts("26.1"))
    );

    let hash = Sha256::digest("ab\0\0\0\0\0\0\0\x02june");
    assert_eq!(event_id("ab", 2, "june"), format!("import-{}", hex::encode(&hash[..16])));
}

#[test]
fn a_row_keeps_its_id_if_only_the_spelling_of_its_values_changes() {
    let digest = |row: &str| read(format!("entity_id,event_type,x,y\n{row}")).digests[0];
    assert_eq!(digest("a,e,3.0,true"), digest("a,e,3,TRUE"));
    assert_eq!(digest("a,e,1234.50,"), digest("a,e,\"1.234,5\","));
    assert_eq!(digest("a,e,2026-04-13,"), digest("a,e,13.04.2026,"));
    assert_eq!(digest("a,e,1,"), read("x,event_type,entity_id\n1,e,a").digests[0]);
    for other in ["a,e,30,", "a,e,03,", "a,e,,3", "A,e,3,", "a,f,3,"] {
        assert_ne!(digest("a,e,3,"), digest(other));
    }
    assert_ne!(digest("a,e,=\"26.10\""), digest("a,e,=\"26.1\""));
}
