//! The API reference, which shows the server's OpenAPI document with a `curl` command for each route.

use askama::Template;
use axum::{http::request::Parts, response::Response};
use selvage_serve::api::Error;
use serde_json::{Value, json};

use crate::{
    session,
    visit::{Frame, NO_PARAMETERS, Visit, respond},
};

#[derive(Template)]
#[template(path = "reference.html")]
struct Page {
    frame: Frame,
    version: String,
    introduction: Vec<Prose>,
    groups: Vec<Group>,
    schemas: Vec<Schema>,
}

/// A paragraph, split at its backticks. Every second part is code.
struct Prose(Vec<String>);

/// The operations that have one tag.
struct Group {
    name: String,
    description: String,
    operations: Vec<Operation>,
}

struct Operation {
    id: String,
    method: String,
    path: String,
    summary: Prose,
    description: Prose,
    scopes: String,
    example: String,
    /// The parameters and the body.
    inputs: Vec<Field>,
    responses: Vec<Field>,
}

struct Schema {
    name: String,
    description: Prose,
    fields: Vec<Field>,
}

/// A parameter, a response, or a field of an object.
struct Field {
    name: String,
    /// Where the field goes, and whether it is required.
    note: String,
    /// The type. Every second part is the name of a schema.
    kind: Prose,
    description: Prose,
}

/// The OpenAPI document, and what its examples are filled in with.
struct Document {
    root: Value,
    origin: String,
    chain: String,
    has_keys: bool,
}

/// Handles `GET api`.
pub(super) async fn get(visit: Visit, parts: Parts) -> Result<Response, Error> {
    // The host goes into shell commands, so it may have no character that a shell interprets.
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b".-_:[]".contains(&it);
    let host = session::host(&parts).filter(|it| it.len() < 300 && it.bytes().all(is_plain));
    let is_https = visit.shared.has_tls
        || parts.headers.get("x-forwarded-proto").is_some_and(|it| it == "https");
    let scheme = if is_https { "https" } else { "http" };
    let origin = format!("{scheme}://{}", host.unwrap_or("localhost:2661"));
    let (frame, has_keys) = (visit.frame("api", "API reference"), !visit.shared.keys.is_disabled());
    let body = visit.get("/openapi.json", NO_PARAMETERS).await?;
    let page = visit.parse(body, move |root: Value, _| {
        Document { root, origin, chain: frame.chain.clone(), has_keys }.page(frame)
    });
    respond(page.await?).await
}

impl Document {
    fn page(&self, frame: Frame) -> Page {
        let group = |tag: &Value| {
            let mut operations = Vec::new();
            for (path, methods) in members(&self.root["paths"]) {
                let tagged = members(methods).filter(|(_, it)| it["tags"][0] == tag["name"]);
                operations.extend(tagged.map(|(method, it)| self.operation(path, method, it)));
            }
            // The shortest paths under the usual prefix are the routes that most readers need.
            operations.sort_by_key(|it| !it.path.starts_with("/api/ledger/chains"));
            let (name, description) = (text(&tag["name"]).into(), text(&tag["description"]).into());
            Group { name, description, operations }
        };
        let schema = |(name, schema): (&String, &Value)| Schema {
            name: name.clone(),
            description: prose(text(&schema["description"])),
            fields: fields(schema, "").collect(),
        };
        let info = &self.root["info"];
        Page {
            frame,
            version: text(&info["version"]).into(),
            introduction: text(&info["description"]).split("\n\n").map(prose).collect(),
            groups: items(&self.root["tags"]).map(group).collect(),
            schemas: members(&self.root["components"]["schemas"]).map(schema).collect(),
        }
    }

    fn operation(&self, path: &str, method: &str, operation: &Value) -> Operation {
        let parameter = |it: &Value| {
            let note = format!("{}{}", text(&it["in"]), required(it["required"] == true));
            field(text(&it["name"]), note, &it["schema"], &it["description"])
        };
        let mut inputs: Vec<_> =
            items(&operation["parameters"]).map(|it| parameter(self.resolve(it))).collect();
        let body = &operation["requestBody"]["content"]["application/json"]["schema"];
        if body["properties"].is_object() {
            inputs.extend(fields(body, "body"));
        } else if !body.is_null() {
            inputs.push(field("body", "JSON".into(), body, &body["description"]));
        }
        let response = |(status, response): (&String, &Value)| {
            let response = self.resolve(response);
            let schema = &response["content"]["application/json"]["schema"];
            field(status, String::new(), schema, &response["description"])
        };
        let scopes = items(&operation["security"]).flat_map(|it| items(&it["apiKey"]));
        let scopes = scopes.map(text).collect::<Vec<_>>().join(" or ");
        Operation {
            id: text(&operation["operationId"]).into(),
            method: method.to_uppercase(),
            path: path.into(),
            summary: prose(text(&operation["summary"])),
            description: prose(text(&operation["description"])),
            example: self.example(path, method, operation, !scopes.is_empty()),
            scopes,
            inputs,
            responses: members(&operation["responses"]).map(response).collect(),
        }
    }

    /// Writes a `curl` command that has a sample of every required input.
    fn example(&self, path: &str, method: &str, operation: &Value, needs_key: bool) -> String {
        let mut url = format!("{}{}", self.origin, path.replace("{chain}", &self.chain));
        let parameters = items(&operation["parameters"]).map(|it| self.resolve(it));
        for parameter in parameters.filter(|it| it["required"] == true) {
            let name = text(&parameter["name"]);
            let sample = self.sample(name, &parameter["schema"]);
            let sample = sample.as_str().map_or_else(|| sample.to_string(), Into::into);
            url = match text(&parameter["in"]) {
                "query" => {
                    format!("{url}{}{name}={sample}", if url.contains('?') { '&' } else { '?' })
                }
                _ => url.replace(&format!("{{{name}}}"), &sample),
            };
        }
        let content = &operation["responses"]["200"]["content"];
        let option = match method {
            "post" => "-X POST ",
            _ if content["text/event-stream"].is_object() => "-N ",
            _ if !content["application/octet-stream"].is_null() => "-o response.bin ",
            _ => "",
        };
        let mut lines = vec![format!("curl {option}'{url}'")];
        if needs_key && self.has_keys {
            lines.push(r#"-H "X-API-Key: $SELVAGE_API_KEY""#.into());
        }
        if let Some(body) = operation["requestBody"]["content"].get("application/json") {
            let sample = body.get("example").cloned();
            let sample = sample.unwrap_or_else(|| self.sample("", &body["schema"]));
            lines.push("-H 'Content-Type: application/json'".into());
            lines.push(format!("-d '{sample}'"));
        }
        lines.join(" \\\n  ")
    }

    /// Returns a value for the input `name`. A string that the reader must supply is in capitals.
    fn sample(&self, name: &str, schema: &Value) -> Value {
        let schema = self.resolve(schema);
        if let Some(value) = schema["examples"].get(0).or(schema["enum"].get(0)) {
            return value.clone();
        }
        if let Some(first) = schema["oneOf"].get(0) {
            return self.sample(name, first);
        }
        match (name, text(schema["type"].get(0).unwrap_or(&schema["type"]))) {
            ("entity_id" | "key", _) => json!("PALLET-1"),
            ("event_type", _) => json!("packed"),
            ("namespace", _) => json!("events"),
            ("block", _) | (_, "integer" | "number") => json!(0),
            (_, "array") => json!([self.sample(name.trim_end_matches('s'), &schema["items"])]),
            (_, "object") => (items(&schema["required"]).map(text))
                .map(|name| (name, self.sample(name, &schema["properties"][name])))
                .collect(),
            _ => json!(name.to_uppercase()),
        }
    }

    /// Returns what `value` refers to, or `value` itself if it is not a reference.
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        let pointer = text(&value["$ref"]).strip_prefix('#');
        pointer.and_then(|pointer| self.root.pointer(pointer)).unwrap_or(value)
    }
}

/// Lists the properties of an object's schema, with the required ones first.
fn fields<'a>(schema: &'a Value, place: &'a str) -> impl Iterator<Item = Field> + 'a {
    let is_required = move |name: &String| items(&schema["required"]).any(|it| it == name);
    let mut properties: Vec<_> = members(&schema["properties"]).collect();
    properties.sort_by_key(|(name, _)| !is_required(name));
    properties.into_iter().map(move |(name, property)| {
        let note = format!("{place}{}", required(is_required(name)));
        field(name, note.trim_start_matches(", ").into(), property, &property["description"])
    })
}

fn field(name: &str, note: String, schema: &Value, description: &Value) -> Field {
    let mut description = text(description).to_owned();
    let limits = [
        ("minimum", "Minimum"),
        ("maximum", "Maximum"),
        ("maxLength", "Maximum length"),
        ("maxItems", "Maximum number of items"),
        ("default", "Default"),
    ];
    for (keyword, label) in limits {
        description.extend(schema.get(keyword).map(|value| format!(" {label}: `{value}`.")));
    }
    Field { name: name.into(), note, kind: prose(&kind(schema)), description: prose(&description) }
}

/// Describes a schema's type, with the names of other schemas between backticks.
fn kind(schema: &Value) -> String {
    let either =
        |list, each: fn(&Value) -> String| items(list).map(each).collect::<Vec<_>>().join(" or ");
    match &schema["type"] {
        _ if schema["$ref"].is_string() => {
            format!("`{}`", text(&schema["$ref"]).trim_start_matches("#/components/schemas/"))
        }
        _ if schema["oneOf"].is_array() => either(&schema["oneOf"], kind),
        _ if schema["enum"].is_array() => either(&schema["enum"], Value::to_string),
        Value::Array(_) => either(&schema["type"], |it| text(it).into()),
        single if single == "array" => format!("array of {}", kind(&schema["items"])),
        _ if schema["properties"].is_object() => {
            let each = |(name, it): (&String, &Value)| format!("{name}: {}", kind(it));
            let properties: Vec<_> = members(&schema["properties"]).map(each).collect();
            format!("{{{}}}", properties.join(", "))
        }
        single => text(single).into(),
    }
}

fn required(is_required: bool) -> &'static str {
    if is_required { ", required" } else { "" }
}

fn prose(text: &str) -> Prose {
    Prose(text.split('`').map(Into::into).collect())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
