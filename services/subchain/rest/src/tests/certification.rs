//! Tests of certification rules and trusted signers.

use reqwest::Method;
use selvage_config::{CelRule, Certification};
use selvage_event::{Admission, Form, Request, Submitter, View};
use selvage_rules::{Certifier, Facts};
use serde_json::json;

use super::{SIGNED, Server, WAIT, event, event_with, send, set_keys, signed, signer};

fn rule(expression: &str, message: &str) -> CelRule {
    CelRule { expression: expression.into(), message: message.into() }
}

fn compile(expression: &str) -> Result<Certifier, String> {
    let config = Certification { rules: vec![rule(expression, "no")], ..Certification::default() };
    Certifier::new(&config).map_err(|error| error.to_string())
}

/// Returns the verdict on an event whose `details.x` is the JSON text `x`.
fn verdict(certifier: &Certifier, x: &str) -> Result<(), String> {
    let text = format!(r#"{{"entity_id": "P", "event_type": "e", "details": {{"x": {x}}}}}"#);
    let admission =
        Admission { id: "id", time: Default::default(), submitter: Submitter::default() };
    let event = Request::parse(&text, Form::Plain, "default").unwrap().admit(admission);
    let facts = Facts { entity: &View::default(), corrected: None };
    certifier.certify("default", &event, facts).map_err(|rejection| rejection.to_string())
}

#[tokio::test]
async fn a_rejection_carries_the_rules_message_for_good() {
    let rules = vec![rule("event.details.weight > 0", "weight must be positive")];
    let server = Server::with(|config| config.certification.rules = rules).await;
    let bad = event_with(json!({"event_id": "bad", "details": {"weight": -1}}));
    let outcome = server.order(&bad).await;
    assert_eq!(
        outcome,
        json!({"success": false, "event_id": "bad", "status": "rejected",
               "message": "weight must be positive", "duplicate": false})
    );
    assert_eq!(
        server.order(event("P-1")).await["message"],
        "weight must be positive (No such key: weight)"
    );

    let mut server = server;
    server.config.certification.rules.clear();
    let server = server.restart().await;
    assert_eq!(server.post("events", &bad).await.expect(200)["message"], outcome["message"]);
    assert_eq!(server.get("/api/ledger/entities/P-1/trace").await.expect(200)["events"], json!([]));
}

#[tokio::test]
async fn rules_see_the_submitter() {
    let key = |organisation: &str| format!("{organisation:-<32}");
    let holder =
        |organisation| json!({"name": "erp", "scopes": ["all"], "organisation": organisation});
    let server = Server::with(|config| {
        set_keys(config, &json!({key("acme"): holder("acme"), key("other"): holder("other")}));
        config.certification.rules =
            vec![rule("submitter.organisation == 'acme' && submitter.name == 'erp'", "")];
    })
    .await;
    for (organisation, status) in [("acme", "ordered"), ("other", "rejected")] {
        let request = server.request(Method::POST, &format!("events?{WAIT}"));
        let request = request.header("X-API-Key", key(organisation)).json(&event("P-1"));
        assert_eq!(send(request).await.expect(200)["status"], status);
    }
}

#[tokio::test]
async fn only_a_trusted_signature_over_the_whole_event_counts() {
    let (key, sender) = signer(1);
    let server = Server::with(|config| {
        config.certification.signature_required = true;
        config.certification.trusted_signers = vec![sender[2..].to_uppercase()];
        config.certification.rules = vec![rule(&format!("submitter.signer == '{sender}'"), "")];
    })
    .await;
    assert_eq!(server.order(signed(1, json!({}))).await["status"], "ordered");
    server.post(SIGNED, signed(2, json!({}))).await.refuses(403, "trusted signers");

    let signature = hex::encode(key.sign(b"text"));
    let payload_only =
        json!({"details": {"payload": "text"}, "sender": sender, "signature": signature});
    for unsigned in [event("P-1"), event_with(payload_only)] {
        let message = &server.order(unsigned).await["message"];
        assert_eq!(message, "This chain requires a signature over the whole event");
    }
}

#[test]
fn a_rule_that_fails_quotes_nothing_of_the_event() {
    let wrong_type = "A value has the wrong type";
    for (expression, x, reason) in [
        ("{'a': true}[event.details.x]", r#""SECRET""#, "No such key"),
        ("{'abc': true}[event.details.x]", r#""ab""#, "No such key"),
        ("event.details.x.weight > 0", r#"{"SECRET": 1}"#, "No such key: weight"),
        ("event.details.x['net weight'] > 0", "{}", "No such key: net weight"),
        ("event.details.x + 1 > 0", r#""SECRET""#, wrong_type),
        ("event.details.x > 0", r#"["SECRET"]"#, wrong_type),
        ("int(event.details.x) > 0", r#""SECRET""#, "A function cannot use its argument"),
        ("'a'.matches(event.details.x)", r#""(SECRET""#, "A function cannot use its argument"),
        ("event.details.x / 0 > 0", "4111111111111111", "Division by zero"),
        ("event.details.x * event.details.x > 0", "4111111111111111", "Overflow"),
        ("[true][event.details.x]", "4111", "Index out of bounds"),
    ] {
        assert_eq!(verdict(&compile(expression).unwrap(), x), Err(format!("no ({reason})")));
    }
}

#[test]
fn rules_have_a_fixed_budget_of_steps_for_each_event() {
    let numbers = |count: usize| json!(Vec::from_iter(0..count)).to_string();
    for (expression, fits, too_many) in [
        ("event.details.x.all(a, event.details.x.exists_one(b, b == a))", 300, 60_000),
        // Neither the implicit loop of `in`, nor an `||` that absorbs the error, evades the budget.
        ("event.details.x.all(a, a in event.details.x) || true", 1000, 2000),
        ("event.details.x.map(a, event.details.x).size() > 0", 100, 60_000),
        ("event.details.x.all(a, event.details == event.details)", 300, 60_000),
        ("event.details.x.all(a, 'a'.matches(event.entity_id) || true)", 5, 20),
    ] {
        let certifier = compile(expression).unwrap();
        let message = "no (The rules need over 2000000 steps for this event)";
        assert_eq!(verdict(&certifier, &numbers(too_many)), Err(message.into()), "{expression}");
        assert_eq!(verdict(&certifier, &numbers(fits)), Ok(()), "{expression}");
        assert!(!certifier.is_quick());
    }
    for linear in [
        "event.details.x.all(a, a >= 0 && a < size(event.details.x) && 'x' in event.details)",
        "event.details.x.filter(a, a >= 0).map(a, a + 1).size() == 60000",
    ] {
        assert_eq!(verdict(&compile(linear).unwrap(), &numbers(60_000)), Ok(()), "{linear}");
    }
    assert!(compile("event.details.x > 0").unwrap().is_quick());
}

#[test]
fn integers_and_floats_compare_by_value() {
    for (expression, x) in [
        ("event.details.x > 0", "0.5"),
        ("event.details.x > 0.5", "1"),
        ("event.details.x == 2", "2.0"),
        ("event.details.x in [1, 2]", "2.0"),
        ("event.details.x == 9007199254740993", "9007199254740993"),
        ("event.details.x > 1", "18446744073709551615"),
        ("event.details.x < -1", "-123456789012345678901234567890"),
        ("double(event.details.x) * 1.5 == 3.0", "2"),
        ("event.details.x.all(item, has(item.n) && type(item.n) == int)", r#"[{"n": 1}]"#),
    ] {
        assert_eq!(verdict(&compile(expression).unwrap(), x), Ok(()), "{expression} of {x}");
    }
    let next_integer = compile("event.details.x == 9007199254740993").unwrap();
    assert_eq!(verdict(&next_integer, "9007199254740992"), Err("no".into()));
}

#[test]
fn a_bad_expression_is_refused_at_the_start_by_name() {
    let chain = format!("1{} > 0", "+1".repeat(2040));
    for (expression, words) in [
        ("event.details.weight >", "Syntax error"),
        ("weight > 0", "`weight` is not defined"),
        ("event.detials.weight > 0", "`event` has no field `detials`"),
        ("[1].all(x, x > 0) && x > 0", "`x` is not defined"),
        ("event.entity_id.startswith('P')", "no function `startswith`"),
        ("len(event.entity_id) > 0", "no function `len`"),
        ("event.entity_id", "gives a string, not true or false"),
        (" ", "1 to 4096 characters"),
        (&"(".repeat(4000), ""),
        (&chain, ""),
    ] {
        let message = compile(expression).err().unwrap_or_else(|| panic!("{expression} passed"));
        assert!(
            message.starts_with(&format!("certification.rules[0], `{expression:.200}`")),
            "{message}"
        );
        assert!(message.contains(words), "{message}");
    }
    let config =
        Certification { trusted_signers: vec!["0xabcd".into()], ..Certification::default() };
    assert!(Certifier::new(&config).err().unwrap().to_string().contains("trusted-signers[0]"));
}

#[test]
fn the_deepest_rule_that_is_allowed_can_be_evaluated() {
    let sum = |terms: usize| compile(&format!("1{} > 0", "+1".repeat(terms - 1)));
    assert_eq!(verdict(&sum(32).unwrap(), "0"), Ok(()));
    assert!(sum(33).err().unwrap().contains("limit of 32 levels"));
}

#[test]
fn no_value_makes_a_rule_panic_or_repeat_the_event() {
    let long = format!("\"{}\"", "é".repeat(10_000));
    let values = [
        "null",
        "true",
        "0",
        "-1",
        "-9223372036854775808",
        "9223372036854775807",
        "1e308",
        "-0.0",
        "18446744073709551615",
        r#""""#,
        r#""(é""#,
        &long,
        "[]",
        "[[1], null]",
        "{}",
        r#"{"x": {}}"#,
    ];
    for template in [
        "X + X > 0",
        "X - 1 > 0",
        "X * X > 0",
        "1 / X > 0",
        "X / -1 > 0",
        "X % -1 > 0",
        "1 % X > 0",
        "-X > 0",
        "!X",
        "X",
        "X[0] == 1",
        "[1][X] == 1",
        "X[X] == 1",
        "{X: 1}.size() == 1",
        "X in X",
        "int(X) > 0",
        "uint(X) > 0",
        "double(X) > 0",
        "string(X) == ''",
        "size(bytes(X)) > 0",
        "X.matches(X)",
        "X.startsWith(X)",
        "X.all(y, y > 0)",
        "has(X.x.y)",
        "X ? true : false",
    ] {
        let certifier = compile(&template.replace('X', "event.details.x")).unwrap();
        for x in values {
            let message = verdict(&certifier, x).err().unwrap_or_default();
            assert!(message.chars().count() < 300, "{template}: {message}");
        }
    }
}
