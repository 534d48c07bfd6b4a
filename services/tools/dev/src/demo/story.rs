//! The sample events: a month of fruit on its way from a grower to a retailer's depots.
//!
//! A lot is harvested on each day but Sunday. On the next day it is inspected, packed on pallets and
//! shipped overnight. Lot 007 travels in a trailer whose cooling fails, and is recalled. Now and
//! then a scanner ships a pallet twice, and the second event loses a conflict. Depots merge pallets of
//! two lots into mixed ones, and one depot has to correct a weight. The grower tries to lower a
//! temperature that the haulier has reported for lot 007, and the chain rejects that.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const DAYS: i64 = 31;
const RECALLED_LOT: i64 = 7;
/// The pallet whose weight is first recorded without its decimal point.
const MISWEIGHED_PALLET: i64 = 2;
/// The pallet of the recalled lot whose temperature the grower disputes.
const DISPUTED_PALLET: i64 = 31;

/// The system that sends an event, as its API key would name it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sender {
    pub name: &'static str,
    pub organisation: &'static str,
}

const PACKHOUSE: Sender = Sender { name: "packhouse", organisation: "grower" };
const TELEMATICS: Sender = Sender { name: "telematics", organisation: "haulier" };
const DEPOT: Sender = Sender { name: "depot", organisation: "retailer" };

const PRODUCTS: [&str; 4] = ["Gala apples", "Conference pears", "Braeburn apples", "Comice pears"];
const DEPOTS: [&str; 5] = ["Rotterdam", "Lyon", "Hamburg", "Antwerp", "Milan"];

/// The events so far, each with the time at which it occurred.
struct Story(Vec<(i64, Sender, Value)>);

/// Returns the id of the sample event at `index`.
pub(super) fn event_id(index: usize) -> String {
    format!("demo-{:04}", index + 1)
}

/// Returns whether the story has the chain reject this event. By default, one organisation may not
/// correct another's.
pub(super) fn is_forbidden((sender, event): &(Sender, Value)) -> bool {
    *sender == PACKHOUSE && event.get("corrects").is_some()
}

/// Returns the events that occurred before `now`, in Unix seconds, oldest first.
pub(super) fn events(now: i64) -> Vec<(Sender, Value)> {
    let mut story = Story(Vec::new());
    // Day 0 of Unix time was a Thursday.
    let days = (now / DAY - DAYS..=now / DAY).filter(|day| day % 7 != 3);
    let mut pallets = 0;
    for (number, day) in (1..).zip(days) {
        let (lot, harvest) = (format!("{number:03}"), day * DAY + 15 * HOUR);
        let (entity, product) = (format!("LOT-{lot}"), PRODUCTS[number as usize % PRODUCTS.len()]);
        let (orchard, count) = (format!("Field {}", 1 + number % 6), 3 + number * 7 % 5);
        let details =
            json!({"lot": lot, "product": product, "orchard": orchard, "bins": 2 * count});
        story.add(harvest, PACKHOUSE, &entity, "harvested", details);
        let sugar = tenths(118 + number * 11 % 27);
        let details = json!({"lot": lot, "product": product, "brix": sugar, "result": "passed"});
        story.add(harvest + 15 * HOUR, PACKHOUSE, &entity, "inspected", details);
        for _ in 0..count {
            pallets += 1;
            story.add_pallet(pallets, number, product, harvest + 16 * HOUR + pallets % count * 437);
        }
        if number > 1 && number % 3 == 1 {
            story.add_mixed_pallet(number, pallets - count, harvest + 42 * HOUR);
        }
        if number == RECALLED_LOT {
            let details =
                json!({"lot": lot, "product": product, "reason": "Cooling failed in transit"});
            story.add(harvest + 66 * HOUR, PACKHOUSE, &entity, "recalled", details);
        }
    }
    story.0.retain(|(time, ..)| *time <= now);
    story.0.sort_by_key(|(time, ..)| *time);
    let mut latest_ids = HashMap::new();
    let with_id = |(index, (_, sender, mut event)): (usize, (i64, Sender, Value))| {
        event["event_id"] = event_id(index).into();
        let previous = latest_ids.insert(event["entity_id"].to_string(), event_id(index));
        if let Some(original) = event.get_mut("corrects") {
            *original = previous.into();
        }
        (sender, event)
    };
    story.0.into_iter().enumerate().map(with_id).collect()
}

impl Story {
    /// Adds an event, and returns it so that the caller can set more fields.
    fn add(
        &mut self,
        time: i64,
        by: Sender,
        entity: &str,
        kind: &str,
        details: Value,
    ) -> &mut Value {
        let at =
            Timestamp::from_second(time).expect("the time is close to the present").to_string();
        let event =
            json!({"entity_id": entity, "event_type": kind, "occurred_at": at, "details": details});
        &mut self.0.push_mut((time, by, event)).2
    }

    /// Adds the journey of pallet `number`, which is packed at the time `packed`.
    fn add_pallet(&mut self, number: i64, lot: i64, product: &str, packed: i64) {
        let (entity, is_recalled) = (format!("PALLET-{number}"), lot == RECALLED_LOT);
        let depot = depot(lot, number);
        let (trailer, weight) = (format!("Trailer {}", 11 + lot % 9), 4080 + number * 37 % 190);
        // Each event repeats what is still true, because an entity's state is its latest event.
        let mut state = json!({"lot": format!("{lot:03}"), "product": product});
        let mut with = |changes: Value| {
            for (key, value) in changes.as_object().into_iter().flatten() {
                state[key] = value.clone();
            }
            state.clone()
        };
        let details = with(json!({"location": "Packhouse", "weight_kg": tenths(weight)}));
        self.add(packed, PACKHOUSE, &entity, "packed", details)["inputs"] =
            json!([format!("LOT-{lot:03}")]);

        let details = with(json!({"location": trailer, "ship_to": depot}));
        for scan in 0..1 + i64::from(number % 16 == 3) {
            let time = packed + 2 * HOUR + 40 * scan;
            self.add(time, PACKHOUSE, &entity, "shipped", details.clone())["expected_version"] =
                0.into();
        }
        for reading in 1..=2 {
            let warming = if is_recalled { 42 * reading } else { 0 };
            let details =
                with(json!({"celsius": tenths(18 + (number + 5 * reading) % 14 + warming)}));
            self.add(packed + (2 + 7 * reading) * HOUR, TELEMATICS, &entity, "monitored", details);
        }
        if number == DISPUTED_PALLET {
            let mut details = with(json!({}));
            details["celsius"] = 3.5.into();
            self.add(packed + 20 * HOUR, PACKHOUSE, &entity, "monitored", details)["corrects"] =
                Value::Null;
        }
        let location = format!("{depot} depot");
        let details = with(json!({"location": location, "weight_kg": tenths(weight - 9)}));
        let received = self.add(packed + 21 * HOUR, DEPOT, &entity, "received", details);
        if number == MISWEIGHED_PALLET {
            let mut correction = received.clone();
            received["details"]["weight_kg"] = (weight - 9).into();
            // The id of the entity's previous event is filled in once the events have their ids.
            correction["corrects"] = Value::Null;
            self.0.push((packed + 24 * HOUR, DEPOT, correction));
        }
        if is_recalled {
            let details = with(json!({"location": "Quarantine", "reason": "Lot 007 was recalled"}));
            self.add(packed + 52 * HOUR, DEPOT, &entity, "quarantined", details);
        }
    }

    /// Adds a pallet that a depot fills from one pallet of `lot` and one of the lot before it, whose
    /// last pallet is `last`.
    fn add_mixed_pallet(&mut self, lot: i64, last: i64, time: i64) {
        // An odd pallet goes to the same depot as an even pallet of the next lot.
        let (older, newer) = (last - 1 + last % 2, last + 2 - last % 2);
        let location = format!("{} depot", depot(lot, newer));
        let details = json!({"product": "Mixed fruit", "location": location});
        let inputs = [older, newer].map(|number| format!("PALLET-{number}"));
        self.add(time, DEPOT, &format!("MIX-{lot:03}"), "repacked", details)["inputs"] =
            json!(inputs);
    }
}

/// Returns the depot to which the pallet `number` of `lot` is shipped.
fn depot(lot: i64, number: i64) -> &'static str {
    DEPOTS[(lot + number % 2) as usize % DEPOTS.len()]
}

fn tenths(count: i64) -> f64 {
    count as f64 / 10.0
}
