//! Tests of reading dates and times.

use super::*;

fn times(options: &Options, cells: &[&str]) -> Outcome {
    column(options, "occurred_at", cells)
}

#[test]
fn a_local_time_is_read_in_the_named_zone() {
    let (winter, summer) = ("2026-12-31T14:30:00+01:00", "2026-04-25T09:05:00+02:00");
    for (cell, instant) in [
        ("31.12.2026 14:30", winter),
        ("31.12.26 14:30", winter),
        ("31.12.2026, 14:30 Uhr", winter),
        ("31.12.2026 14.30.00", winter),
        ("31-12-2026 14:30:00", winter),
        ("2026-12-31 14:30", winter),
        ("2026/12/31 午後2:30", winter),
        ("2026. 12. 31. 오후 2:30:00", winter),
        ("2026年12月31日 14時30分", winter),
        ("31 déc. 2026 14h30", winter),
        ("Thursday, December 31st, 2026 at 2:30 p.m.", winter),
        ("25/04/2026 09:05", summer),
        ("4/25/2026 9:05 AM", summer),
        ("4/25/26 9:05\u{202f}AM", summer),
        ("4/25/2026 12:05:07.25 AM", "2026-04-25T00:05:07.25+02:00"),
        ("2-Jun-06", "2006-06-02T00:00:00+02:00"),
        ("2. Mrz 99", "1999-03-02T00:00:00+01:00"),
        ("03/03/2026", "2026-03-03T00:00:00+01:00"),
    ] {
        assert_eq!(times(&berlin(), &[cell]).quietly("/occurred_at"), json!([instant]), "{cell}");
        times(&Options::default(), &[cell]).stops(&["column occurred_at", "--time-zone"]);
    }
    let india = with(|it| it.time_zone = time_zone("+05:30"));
    assert_eq!(
        times(&india, &["2026-03-04"]).quietly("/occurred_at")[0],
        "2026-03-04T00:00:00+05:30"
    );
    assert!(time_zone("Berlin").is_none() && time_zone("").is_none());
}

#[test]
fn a_time_with_an_offset_needs_no_zone_and_becomes_rfc_3339() {
    for (cell, instant) in [
        ("2026-03-04T14:30:00.500+00:00", json!("2026-03-04T14:30:00.500+00:00")),
        ("2026-03-04 14:30:00+02", json!("2026-03-04T14:30:00+02:00")),
        ("2026-03-04T14:30-0530", json!("2026-03-04T14:30:00-05:30")),
        ("2026-03-04T14:30-2359", json!("2026-03-04T14:30:00-23:59")),
        ("2026-03-04T14:30:00+24:00", json!("2026-03-03T14:30:00Z")),
        ("2026-03-04T14:30-2530", json!("2026-03-05T16:00:00Z")),
        ("2026-03-04 14:30:00 UTC", json!("2026-03-04T14:30:00Z")),
        ("Wed, 25 Mar 2026 14:30:00 GMT+1", json!("2026-03-25T14:30:00+01:00")),
        ("1772353800", json!(1_772_353_800)),
    ] {
        assert_eq!(times(&Options::default(), &[cell]).quietly("/occurred_at")[0], instant);
    }
}

#[test]
fn the_column_or_else_the_flag_gives_the_order_of_day_and_month() {
    let first = |options: &Options, cells| times(options, cells).quietly("/occurred_at")[0].clone();
    let (march, april) = ("2026-03-04T00:00:00+01:00", "2026-04-03T00:00:00+02:00");
    assert_eq!(first(&berlin(), &["03/04/2026", "25/04/2026"]), april);
    assert_eq!(first(&berlin(), &["03/04/2026", "04/25/2026"]), march);
    for cells in
        [&["03/04/2026"][..], &["03.04.2026"], &["25/04/26"], &["25/04/2026", "04/25/2026"]]
    {
        times(&berlin(), cells).stops(&["column occurred_at", "--date-order"]);
    }
    let ordered = |order| Options { date_orders: everywhere(order), ..berlin() };
    assert_eq!(first(&ordered(DateOrder::MonthFirst), &["03/04/2026"]), march);
    assert_eq!(first(&ordered(DateOrder::YearFirst), &["26/04/03"]), april);
    assert_eq!(first(&ordered(DateOrder::YearFirst), &["20260403"]), april);
    let said = times(&ordered(DateOrder::MonthFirst), &["25/04/2026"]).said;
    assert!(said.starts_with("line 2") && said.contains("not a date in the order mdy"), "{said}");
}

#[test]
fn a_time_that_never_was_or_was_twice_is_a_bad_row() {
    for (cell, words) in [
        ("29.03.2026 02:30", "was skipped by a clock change in Europe/Berlin"),
        ("25.10.2026 02:30", "came twice"),
        ("25/04/2569 09:05", "is in the year 2569"),
        ("30.12.1899 14:30", "is in the year 1899"),
        ("31.02.2026", "is not a date"),
        ("31.12.2026 14:30 CST", "is not a date"),
        ("31.12.2026 14:30 AM", "is not a date"),
        ("14:30", "is not a date"),
        ("46082.354", "46082.354"),
        ("20260301", "20260301"),
    ] {
        let outcome = times(&berlin(), &[cell, "25.10.2026 03:00"]);
        assert!(outcome.said.starts_with("line 2") && outcome.said.contains(words), "{outcome:?}");
        assert_eq!(outcome.field("/occurred_at"), json!(["2026-10-25T03:00:00+01:00"]));
    }
}

#[test]
fn json_takes_the_same_spellings() {
    let object =
        |time| json!({"entity_id": "a", "event_type": "e", "occurred_at": time}).to_string();
    let outcome = read_with(&berlin(), object(json!("31.12.2026 14:30")));
    assert_eq!(outcome.quietly("/occurred_at"), json!(["2026-12-31T14:30:00+01:00"]));
    says(object(json!("31.12.2026 14:30")), "--time-zone");
    says(object(json!("03/04/2026 14:30Z")), "--date-order");
    says(object(json!(20_260_304)), "line 1: occurred_at");
}

#[test]
fn a_column_of_dates_among_the_details_is_written_in_iso_8601() {
    let due = |options: &Options, cells: &[&str]| column(options, "due", cells);
    let unset = &Options::default();
    for cells in
        [["13.04.2026", "02.04.2026"], ["4/13/2026", "4/2/2026"], ["13 Apr 26", "2 Apr 26"]]
    {
        assert_eq!(due(unset, &cells).quietly("/details/due"), json!(["2026-04-13", "2026-04-02"]));
    }
    due(unset, &["02/04/2026"]).stops(&["--date-order dmy or --date-order mdy", "--text due"]);
    due(unset, &["13.04.26"]).stops(&["a date or a code", "--date-order due=dmy"]);
    for cells in [["13.04.2026", "soon"], ["1.2.10", "1.3.11"], ["12-3-4567", "1-1-1000"]] {
        assert_eq!(due(unset, &cells).quietly("/details/due"), json!(cells));
    }
}

#[test]
fn each_spelling_of_a_date_has_its_own_order() {
    let cells = ["3/4/2026", "25.04.2026", "5/6/2026 9:05 PM"];
    for heading in ["occurred_at", "due"] {
        column(&berlin(), heading, &cells).stops(&["line 2", "--date-order"]);
    }
    let american = with(|it| it.date_orders = everywhere(DateOrder::MonthFirst));
    let dates = json!(["2026-03-04", "2026-04-25", "2026-05-06T21:05:00"]);
    assert_eq!(column(&american, "due", &cells).quietly("/details/due"), dates);
    let outcome = times(&berlin(), &["3/4/2026", "3.4.2026", "4/25/2026", "25.4.2026"]);
    let instants = outcome.quietly("/occurred_at");
    assert_eq!(instants[0], "2026-03-04T00:00:00+01:00");
    assert_eq!(instants[1], "2026-04-03T00:00:00+02:00");
}
