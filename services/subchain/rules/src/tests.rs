//! Tests that a rule's verdict is deterministic. The REST service's tests cover the rest.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use selvage_config::{CelRule, Certification};
use selvage_event::Event;

use crate::{Candidate, Certifier, Rule};

#[test]
fn verdict_does_not_depend_on_the_order_of_a_map() {
    let members: Vec<_> = (0..30).map(|number| format!(r#""k{number:02}": 1"#)).collect();
    let details = format!("{{{}}}", members.join(","));
    let event = Event::system("id", "type", &details, Duration::ZERO).unwrap();
    let candidate =
        Candidate { chain: "a", id: "id", envelope: &Bytes::new(), event: Some(&event) };
    let over_budget = Err("no (The rules need over 2000000 steps for this event)".into());
    // Each key that comes before the wanted one costs a tenth of the budget.
    for (expression, expected) in [
        ("event.details.exists(k, k == 'k08' || 'x'.matches(k))", Ok(())),
        ("event.details.exists(k, k == 'k10' || 'x'.matches(k))", over_budget),
        ("event.details.map(k, k)[29] == 'k29'", Ok(())),
        ("{'b': 1, 'c': 1, 'a': 1}.filter(k, true) == ['a', 'b', 'c']", Ok(())),
        ("([] + event.details)[0] == 'k00'", Ok(())),
    ] {
        let rules = vec![CelRule { expression: expression.into(), message: "no".into() }];
        let certifier = Certifier::new(&Certification { rules, ..Default::default() }).unwrap();
        let verdicts: BTreeSet<_> = (0..30).map(|_| certifier.check(&candidate)).collect();
        assert_eq!(verdicts, [expected].into(), "{expression}");
    }
}
