//! Tests dry runs, and files that are imported a second time.

use super::*;

#[tokio::test]
async fn a_dry_run_records_nothing_and_ends_as_the_real_run_does() {
    let sandbox = Sandbox::with_rule("").await;
    let header = "event_id,entity_id,event_type,kg,expected_version";
    sandbox.import(&format!("{header} / 1,P-1,packed,5"), "", 0, "1 imported").await;
    for (rows, words) in [
        ("1,P-1,packed,6", "line 2: refused: the chain has the event_id \"1\" with other content"),
        ("2,P-1,received,0 / 3,P-1,shipped,5", "line 2: a rule would reject it: too light"),
    ] {
        let file = format!("{header} / {rows}");
        let predicted = sandbox.import(&file, "--dry-run", 1, words).await;
        assert_eq!(sandbox.import(&file, "", 1, words).await, predicted);
    }
    assert_eq!(sandbox.exported("", "/event_id").await, json!(["1"]));

    let file = format!(
        "{header} / 2,P-1,received,5,0 / 3,P-1,lost,5,0 / 4,P-1,shipped,5,1 / 5,P-2,in,5,new"
    );
    sandbox.import(&file, "--dry-run", 1, "line 3: it would meet a conflict").await;
    sandbox.import(&file, "--dry-run", 1, "0 imported, 1 failed, 3 not sent").await;
    sandbox.import(&file, "", 1, "3 imported, 1 failed").await;
    sandbox.import(&file, "--dry-run", 1, "3 already on the chain, 1 failed").await;
}

#[tokio::test]
async fn a_file_that_has_changed_in_most_rows_is_not_added_again_unasked() {
    let (sandbox, narrow) = Sandbox::with_narrow_key("").await;
    let file = |heading: &str, entity: &str, rest: &str| {
        let row = |n| format!(" / {entity}{n},in,2026-03-0{n}T08:00:00Z,{rest}");
        format!(
            "entity_id,event_type,occurred_at,{heading}{}",
            (1..=3).map(row).collect::<String>()
        )
    };
    sandbox.import(&file("lot", "00", "007"), "", 0, "3 imported").await;
    let ask = "most rows match events of an earlier import";
    for changed in [file("lot,site", "00", "007,A"), file("lot", "00", "7"), file("lot", "", "7")] {
        for flags in ["", "--dry-run", "--skip-known-rows", &narrow] {
            sandbox.import(&changed, flags, 1, ask).await;
        }
    }
    sandbox
        .import(&file("lot", "00", "008").replace("08:00:00Z", "09:00:00+01:00"), "", 1, ask)
        .await;
    assert_eq!(sandbox.exported("", "/entity_id").await, json!(["001", "002", "003"]));

    sandbox.import(&file("lot", "00", "007").replace("T08", "T09"), &narrow, 0, "3 imported").await;
    sandbox.import(&file("lot", "00", "7"), "--add-similar-rows", 0, "3 imported").await;
    sandbox.import(&file("lot", "00", "9"), "--batch june", 0, "3 imported").await;
    sandbox.import(&file("lot,site", "00", "9,A"), "--batch june", 1, ask).await;

    let timed = "entity_id,event_type,occurred_at,lot / 0071,p,2026-03-24 14:30:17,007 / \
                 00072,p,2026-03-25 14:30:44,08";
    sandbox.import(timed, "--time-zone UTC", 0, "2 imported").await;
    sandbox.import(timed, "--time-zone Europe/Berlin", 1, ask).await;
    let saved =
        "entity_id,event_type,occurred_at,lot / 71,p,3/24/2026 14:30,7 / 72,p,3/25/2026 14:30,8";
    sandbox.import(saved, "--time-zone UTC", 1, ask).await;
    sandbox.import(&timed.replace("-03-", "-04-"), "--time-zone UTC", 0, "2 imported").await;
    sandbox.import("entity_id,event_type", "", 1, "the file has no rows").await;

    // Rows without times are different events if their values differ.
    sandbox.import("entity_id,event_type,n / a,count,1 / b,count,2", "", 0, "2 imported").await;
    sandbox.import("entity_id,event_type,n / a,count,3 / b,count,4", "", 0, "2 imported").await;
    sandbox.import("entity_id,event_type,by,n / a,count,Jo,3 / b,count,Jo,4", "", 1, ask).await;
}

#[tokio::test]
async fn a_key_that_may_only_submit_recognises_a_file_that_has_changed_in_several_ways() {
    let (sandbox, narrow) = Sandbox::with_narrow_key("").await;
    let first = "entity_id,event_type,occurred_at,lot / 001,in,2026-03-01T08:00:17Z,007 / \
                 002,in,2026-03-02T08:00:44Z,008";
    sandbox.import(first, &narrow, 0, "2 imported").await;
    // The file has gained a column, and has lost its zeros and its seconds.
    let changed = "entity_id,event_type,occurred_at,lot,site / 1,in,2026-03-01T08:00:00Z,7,A / \
                   2,in,2026-03-02T08:00:00Z,8,A";
    sandbox.import(changed, &narrow, 1, "most rows match events of an earlier import").await;
    assert_eq!(sandbox.exported("", "/entity_id").await, json!(["001", "002"]));
    sandbox.import(&changed.replace("-03-", "-04-"), &narrow, 0, "2 imported").await;
}

#[tokio::test]
async fn a_file_that_release_0_1_0_imported_is_not_added_again() {
    let sandbox = Sandbox::open("").await;
    let file = "entity_id;event_type;qty;lot;due / P-1;packed;980;007;31.12.2026 / \
                P-2;packed;1.250;26.10; / P-2;packed;NULL;26.1; / P-3;packed;7;=\"000123\"; / \
                P-3;packed;7;=\"000123\";";
    // These are the events that release 0.1.0 made of the file without flags, and one from a file
    // with document numbers.
    let events = [
        (
            "import-0a91994f0f8334d47df54306befdbecb",
            "P-1",
            json!({"qty": 980, "lot": "007", "due": "31.12.2026"}),
        ),
        ("import-3d99188d173776dd8b4b3bb80cc8c623", "P-2", json!({"qty": 1.25, "lot": 26.1})),
        ("import-0469b2c93dcacd5588d6d26733b8e814", "P-2", json!({"qty": "NULL", "lot": 26.1})),
        ("import-7ab527dc5f30f664639f9ab7f5c1363a", "P-3", json!({"qty": 7, "lot": "=\"000123\""})),
        ("import-f36c5398bea8c9cc172230480caa4237", "P-3", json!({"qty": 7, "lot": "=\"000123\""})),
        ("D-2", "P-4", json!({"lot": 412})),
    ];
    let events = events.map(|(id, entity, details)| {
        json!({"event_id": id, "entity_id": entity, "event_type": "packed", "details": details})
    });
    sandbox.import(&json!(events).to_string(), "", 0, "6 imported").await;

    let flags = "--decimal comma --empty NULL";
    sandbox.import(file, flags, 0, "5 rows: 0 imported, 5 already").await;
    let longer = format!("{file} / P-3;packed;7;=\"000123\";");
    sandbox
        .import(&longer, &format!("{flags} --skip-known-rows"), 0, "1 imported, 5 already")
        .await;
    let numbered = "event_id,entity_id,event_type,lot / D-1,P-4,packed,007 / D-2,P-4,packed,412";
    sandbox.import(numbered, "", 0, "1 imported, 1 already").await;
}
