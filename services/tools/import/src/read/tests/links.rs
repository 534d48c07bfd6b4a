//! Tests of the columns that link events.

use super::*;

fn flagged() -> Options {
    let [corrects_column, void_column, inputs_column] =
        ["Corrects", "void", "inputs"].map(|name| Some(name.into()));
    Options { corrects_column, void_column, inputs_column, ..Options::default() }
}

#[test]
fn links_are_details_unless_flags_name_them() {
    let table = "entity_id,event_type,corrects,void,inputs\nP,made,007,no,\"A; 007 |B,\"\n";
    let object = r#"{"entity_id":"P","event_type":"made","corrects":"007","void":false,"inputs":["A","007","B"]}"#;
    let linked = json!({
        "entity_id": "P", "event_type": "made", "corrects": "007", "inputs": ["A", "007", "B"],
        "details": {},
    });
    for file in [table, object] {
        let (plain, named) =
            (says(file, "give --inputs-column inputs"), read_with(&flagged(), file));
        assert_eq!(plain.events[0]["details"]["corrects"], "007");
        assert_eq!((&named.events[..], &*named.said), (&[linked.clone()][..], ""));
        assert_eq!(named.digests, read_with(&flagged(), object).digests);
        assert!(!named.legacy_digests[0].contains(&plain.digests[0]));
    }
}

#[test]
fn inputs_and_voids_are_read_as_people_write_them_or_refused() {
    let row = |void: &str, inputs: &str| {
        let inputs = inputs.replace('"', "\"\"");
        read_with(
            &flagged(),
            format!("entity_id,event_type,corrects,void,inputs\nP,e,a,{void},\"{inputs}\"\n"),
        )
    };
    assert_eq!(row("", r#"["A, B", 7]"#).events[0]["inputs"], json!(["A, B", "7"]));
    assert_eq!(row("", "A\r\nB\n").events[0]["inputs"], json!(["A", "B"]));
    for word in ["TRUE", "Yes", "1", "WAHR"] {
        assert_eq!(row(word, "").events[0]["void"], true, "{word}");
    }
    for (void, inputs, words) in [
        ("maybe", "", "is not true or false"),
        ("", "[A]", "is not JSON"),
        ("", "A;3.40123E+17", "its last digits are lost"),
        ("", "A;#N/A", "spreadsheet's error"),
        ("true", "A", "A void withdraws"),
    ] {
        let outcome = row(void, inputs);
        assert!(outcome.events.is_empty() && outcome.said.contains(words), "{outcome:?}");
    }
}
