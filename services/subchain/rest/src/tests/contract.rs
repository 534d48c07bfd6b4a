//! Checks that the OpenAPI document matches the routes and their responses.

use std::{collections::BTreeSet, sync::LazyLock};

use reqwest::Method;
use selvage_event::{Event, limits};
use selvage_serve::api::{Input, Scope};
use serde_json::{Value, json};

use super::{Answer, Server, send};

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_slice(&crate::server::openapi().1).unwrap());

/// Fails unless the document declares this response's status, content type, retry header and every
/// field.
pub(super) fn check(method: &Method, path: &str, answer: &Answer) {
    let content_type = answer.headers["content-type"].to_str().unwrap();
    let Some(operation) = operation(method, path) else {
        assert!(matches!(answer.status, 404 | 405), "{method} {path} is not in the document");
        return assert_eq!(content_type, "application/json");
    };
    let response = resolve(&operation["responses"][answer.status.to_string()]);
    let content = response["content"].get(content_type);
    let schema = content.and_then(|content| content.get("schema"));
    let schema = schema.unwrap_or_else(|| panic!("undocumented: {answer:?}"));
    let text = answer.text.as_str().into();
    let body = if content_type == "application/json" { &answer.json } else { &text };
    assert_eq!(validate(schema, body), Ok(()), "{method} {path}: {}", answer.text);
    let is_declared = response["headers"]["Retry-After"].is_object();
    assert!(is_declared || !answer.headers.contains_key("retry-after"), "{answer:?}");
}

fn operation(method: &Method, path: &str) -> Option<&'static Value> {
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && (template.split('/').zip(path.split('/'))).all(|(t, p)| t == p || t.starts_with('{'))
    };
    let mut paths = DOCUMENT["paths"].as_object().unwrap().iter();
    paths.find_map(|(template, item)| {
        item.get(method.as_str().to_lowercase()).filter(|_| fits(template))
    })
}

fn resolve(node: &Value) -> &Value {
    match node["$ref"].as_str() {
        Some(link) => DOCUMENT.pointer(&link[1..]).unwrap_or_else(|| panic!("{link} is missing")),
        None => node,
    }
}

/// Validates `value` against the subset of JSON Schema that responses use. Unlike the standard, it
/// refuses a property that the schema does not list.
fn validate(schema: &Value, value: &Value) -> Result<(), String> {
    let schema = resolve(schema);
    let list = |keyword: &str| match &schema[keyword] {
        Value::Null => Vec::new(),
        Value::Array(items) => items.clone(),
        single => vec![single.clone()],
    };
    let is = |kind: &Value| match kind.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    let any = |keyword, test: &dyn Fn(&Value) -> bool| {
        let fits = list(keyword).is_empty() || list(keyword).iter().any(test);
        fits.then_some(()).ok_or_else(|| format!("{value} does not fit the {keyword} of {schema}"))
    };
    any("type", &is)?;
    any("enum", &|allowed| allowed == value)?;
    any("oneOf", &|option| validate(option, value).is_ok())?;
    for name in list("required").into_iter().filter(|_| value.is_object()) {
        value.get(name.as_str().unwrap()).ok_or(format!("{name} is missing"))?;
    }
    if let (Some(properties), Some(members)) = (schema.get("properties"), value.as_object()) {
        for (name, member) in members {
            validate(properties.get(name).ok_or(format!("{name} is undocumented"))?, member)?;
        }
    }
    let mut items = value.as_array().into_iter().flatten();
    items.try_for_each(|item| validate(&schema["items"], item))
}

/// A route's path, its scopes, its query parameters, and whether it has a body. A parameter that
/// may be repeated has the suffix `[]`.
type Signature = (String, Vec<String>, BTreeSet<String>, bool);

fn documented(path: &str, operation: &Value) -> Signature {
    let items = |name| operation[name].as_array().into_iter().flatten();
    let scopes = items("security").filter_map(|option| Some(option["apiKey"][0].as_str()?.into()));
    let parameters = items("parameters").map(resolve).filter(|it| it["in"] == "query").map(|it| {
        let mark = if it["schema"]["type"] == "array" { "[]" } else { "" };
        format!("{}{mark}", it["name"].as_str().unwrap())
    });
    (path.into(), scopes.collect(), parameters.collect(), operation["requestBody"].is_object())
}

fn served(path: &str, scopes: &[Scope], input: Input) -> Signature {
    let scopes = scopes.iter().map(|scope| scope.to_string());
    let mark = |name| if input.repeatable.contains(name) { "[]" } else { "" };
    let parameters = input.parameters.iter().map(|name| format!("{name}{}", mark(name)));
    (path.replace('*', ""), scopes.collect(), parameters.collect(), input.has_body)
}

#[test]
fn the_document_has_every_route_with_its_scopes_and_parameters_and_no_other() {
    let paths = DOCUMENT["paths"].as_object().unwrap().iter();
    let listed: BTreeSet<_> = paths
        .flat_map(|(path, item)| item.as_object().unwrap().values().map(|it| documented(path, it)))
        .collect();
    let routes = crate::routes::all(None);
    let signature = |(path, scopes, _, input, _): &crate::routes::Route| {
        match selvage_query::ROUTES.iter().find(|route| route.0 == path) {
            Some((_, input)) => served(path, scopes, *input),
            // `relay.rs` sends each documented parameter of a search to a real history service.
            None if input.is_relayed => {
                let parameters = documented(path, &DOCUMENT["paths"][path]["get"]).2;
                (path.clone(), served(path, scopes, *input).1, parameters, false)
            }
            None => served(path, scopes, *input),
        }
    };
    let mut served: BTreeSet<_> = routes.iter().map(signature).collect();
    // The document covers `GET events/bulk` by the route for any event id.
    served.retain(|(path, .., has_body)| !path.ends_with("/bulk") || *has_body);
    assert!(selvage_query::ROUTES.iter().all(|it| routes.iter().any(|route| route.0 == it.0)));
    let unmatched: Vec<_> = served.symmetric_difference(&listed).collect();
    assert!(unmatched.is_empty(), "{unmatched:?}");
}

#[tokio::test]
async fn every_route_refuses_an_unknown_parameter_and_an_unknown_field() {
    let server = Server::start().await;
    let _committer = server.start_committer().await;
    let document = server.get("/openapi.json").await.expect(200);
    for (template, item) in document["paths"].as_object().unwrap() {
        let path = template.replace("{chain}", "default").replace(['{', '}'], "");
        for method in item.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let request = server.request(method.clone(), &format!("{path}?colour=red"));
            send(request).await.refuses(422, "colour: Unknown parameter");
            let request = server.request(method, &path).json(&json!({"colour": "red"}));
            send(request).await.refuses(422, "colour: Unknown field");
        }
    }
    assert_eq!(server.records().await, 0);
}

#[test]
fn the_document_has_no_broken_link_and_states_the_real_limits() {
    fn follow(node: &Value) {
        resolve(node);
        // Generators handle only links to whole components, and type an object that lists no
        // properties as one that must be empty.
        assert!(node["$ref"].as_str().is_none_or(|link| link.split('/').count() == 4), "{node}");
        let is_object = node["type"] == "object" || node["type"][0] == "object";
        let is_open = node["additionalProperties"] == true;
        assert!(!is_object || is_open || node["properties"].is_object(), "{node}");
        node.as_array().into_iter().flatten().for_each(follow);
        node.as_object().into_iter().flat_map(|object| object.values()).for_each(follow);
    }
    follow(&DOCUMENT);
    let fields = |schema: &str| &DOCUMENT["components"]["schemas"][schema]["properties"];
    for (schema, field, limit) in [
        ("NewEvent", "entity_id", limits::ENTITY_CHARS_MAX),
        ("NewEvent", "event_type", limits::NAME_CHARS_MAX),
        ("NewEvent", "event_id", limits::NAME_CHARS_MAX),
        ("SignedEvent", "entity_id", limits::SIGNED_ENTITY_CHARS_MAX),
        ("SignedEvent", "event_type", limits::SIGNED_TYPE_CHARS_MAX),
    ] {
        assert_eq!(fields(schema)[field]["maxLength"], limit);
    }
    let stored = fields("Event").as_object().unwrap().keys().map(String::as_str);
    let shown = Event::FIELDS.into_iter().chain(["erased", "signature_erased_by"]);
    assert_eq!(BTreeSet::from_iter(stored), BTreeSet::from_iter(shown));
}

#[tokio::test]
async fn each_path_takes_the_documented_methods_and_refuses_others_in_json() {
    let server = Server::start().await;
    let document = server.get("/openapi.json").await.expect(200);
    for template in document["paths"].as_object().unwrap().keys() {
        let path = template.replace("{chain}", "other").replace(['{', '}'], "");
        for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
            let is_documented = operation(&method, &path).is_some();
            let answer = send(server.request(method.clone(), &path)).await;
            assert_eq!(answer.status != 405, is_documented, "{method} {path}: {answer:?}");
            assert_ne!(answer.json["detail"], "Not Found", "{method} {path}");
        }
    }
    assert_eq!(server.get("/api/nothing").await.expect(404), json!({"detail": "Not Found"}));
}
