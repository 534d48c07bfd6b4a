//! Tests files as spreadsheets save them, and the flags that resolve their ambiguities.

use super::*;

#[tokio::test]
async fn a_doubt_stops_the_import_until_a_flag_settles_it() {
    let sandbox = Sandbox::open("").await;
    let file = "Stock;March;2026 / Pallet;occurred_at;pos;qty;ean / \
                P-1;03.04.2026 14:30;1.1;980;4,00638E+12 / P-2;04.04.2026;1.2;1.250 / \
                P-3;05.04.2026;1.3;NULL / Total;;;2.230";
    let mut flags = "--entity-column Pallet --event-type packed".to_owned();
    for (words, flag) in [
        ("--date-order dmy or", "--date-order dmy"),
        ("has no offset", "--time-zone Europe/Berlin"),
        ("--empty 'NULL'", "--empty null"),
        ("\"1.250\" may have a fraction", "--decimal qty=comma"),
        ("--number ean", "--number ean"),
    ] {
        sandbox.import(file, &flags, 1, words).await;
        flags = format!("{flags} {flag}");
    }
    assert_eq!(sandbox.exported("", "").await, json!([]));
    sandbox.import(file, &flags, 0, "4 rows: 3 imported, 1 left out").await;
    let details = json!([{"pos": 1.1, "qty": 980, "ean": 4.00638e12}, {"pos": 1.2, "qty": 1250}, {"pos": 1.3}]);
    assert_eq!(sandbox.exported("", "/details").await, details);
    assert_eq!(sandbox.exported("", "/occurred_at").await[0], "2026-04-03T14:30:00+02:00");
    sandbox.import(file, "--time-zone Berlin", 2, "Europe/Berlin").await;
}

#[tokio::test]
async fn rows_with_the_same_fault_are_counted_after_the_first_few() {
    let sandbox = Sandbox::open("").await;
    let rows: String = (0..10_000).map(|n| format!("3.{n}E+17,in\n")).collect();
    sandbox.write("rows.csv", format!("entity_id,event_type\n{rows}#N/A,in"));
    for (flags, lines) in [("", 8), ("--list-rows", 10_002)] {
        let ran =
            within("the import", sandbox.command(&format!("{IMPORT} {flags}")).output()).await;
        let errors = String::from_utf8(ran.unwrap().stderr).unwrap();
        assert_eq!(errors.lines().filter(|it| !it.starts_with(['r', 's'])).count(), lines);
        assert!(errors.contains("line 3: entity_id: \"3.1E+17\"") && errors.contains("\"#N/A\""));
        assert_eq!(errors.contains("10000 rows are like line 2"), flags.is_empty());
    }
}

#[tokio::test]
async fn send_takes_the_times_that_a_server_takes() {
    let sandbox = Sandbox::open("").await;
    for time in ["20260304", "2026-03-04T14:30:00+02"] {
        sandbox.run(&format!("event send P-1 in --occurred-at {time}"), 1, "--occurred-at").await;
    }
    sandbox.run("event send P-1 in --occurred-at 2026-03-04T14:30:00+02:00", 0, "committed").await;
}
