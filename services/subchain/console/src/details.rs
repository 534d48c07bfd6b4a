//! Lists an event's details as rows of a path and a value, and compares the details of two events.
//!
//! An event can have 500,000 values, so only the rows that a page shows are ever built.

use std::collections::HashMap;

use selvage_event::json::{Json, same_number};

use crate::{
    erased::Erased,
    format::{NAME_CHARS, visible},
    links::Links,
};

/// The longest path or value, in bytes, that links to a search.
const LINKED_BYTES_MAX: usize = 200;

/// How much of an event's details a page shows.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub rows: usize,
    /// The most characters of a string. A number is never shortened.
    pub chars: usize,
}

/// The details of an event or an entity.
#[derive(Default)]
pub(crate) struct Source<'a> {
    pub values: Node<'a>,
    pub erased: Erased<'a>,
}

/// The first rows of a list, and the number of rows that were left out.
#[derive(Default)]
pub(crate) struct Details {
    pub rows: Vec<Detail>,
    pub omitted: u64,
}

/// One value of an event's details.
pub(crate) struct Detail {
    pub path: String,
    pub value: String,
    pub is_erased: bool,
    /// The URL of a search for other events that have this value, or that of its erasure.
    pub url: Option<String>,
    /// In a comparison, the different value that the earlier event had at this path.
    pub before: Option<String>,
}

/// The differences between the details of two events.
#[derive(Default)]
pub(crate) struct Changes {
    /// The values that are new or different in the later event.
    pub set: Details,
    /// The values that only the earlier event has.
    pub dropped: Details,
    pub unchanged: u64,
}

/// One step of a path into a JSON value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// A JSON value, or `None` where an event has no value.
type Node<'a> = Option<&'a Json<'a>>;

/// The values directly within an array or an object.
type Children<'a> = Vec<(Step<'a>, &'a Json<'a>)>;

/// Lists the values in `details`, in the order in which they were sent.
pub(crate) fn list(details: &Source, limits: Limits, links: &Links) -> Details {
    compare(&Source::default(), details, limits, links).set
}

/// Compares the details `new` with the earlier details `old`.
pub(crate) fn compare(old: &Source, new: &Source, limits: Limits, links: &Links) -> Changes {
    let (mut changes, sources) = (Changes::default(), [old, new]);
    walk(old.children(), new.children(), &mut Vec::new(), &mut |path, old, new| {
        let [old_erasure, erasure] = sources.map(|source| source.erasure(path));
        let is_known = old_erasure.is_none() && erasure.is_none();
        let (list, value, before) = match (old, new) {
            (Some(old), Some(new)) if is_known && is_same(old, new) => {
                return changes.unchanged += 1;
            }
            (_, Some(new)) => (&mut changes.set, new, old),
            (Some(old), None) => (&mut changes.dropped, old, None),
            (None, None) => return,
        };
        if list.rows.len() == limits.rows {
            return list.omitted += 1;
        }
        list.rows.push(Detail {
            path: label(path),
            value: erasure.map_or_else(|| show(value, limits.chars), |_| "Erased".into()),
            is_erased: erasure.is_some(),
            url: erasure.cloned().or_else(|| search_url(path, value, links)),
            before: before.filter(|_| old_erasure.is_none()).map(|it| show(it, limits.chars)),
        });
    });
    changes
}

impl<'a> Source<'a> {
    /// Lists the top-level details. The marker of an erased one counts as a single value.
    fn children(&self) -> Children<'a> {
        let mut all = children(self.values);
        for (step, value) in &mut all {
            if self.erasure(&[*step]).is_some() {
                *value = &Json::Null;
            }
        }
        all
    }

    /// Returns the URL of the erasure of the value at `path`, if it has been erased.
    fn erasure(&self, path: &[Step]) -> Option<&String> {
        if let [Step::Key(name)] = path { self.erased.get(*name) } else { None }
    }
}

/// Calls `visit` for each path in `before` or `after`, with those of their values at that path that
/// contain no further values.
fn walk<'a>(
    before: Children<'a>,
    after: Children<'a>,
    path: &mut Vec<Step<'a>>,
    visit: &mut impl FnMut(&[Step<'a>], Node<'a>, Node<'a>),
) {
    let mut unmatched: HashMap<_, _> = before.iter().copied().collect();
    let mut descend = |step, old: Node<'a>, new: Node<'a>| {
        let (before, after) = (children(old), children(new));
        path.push(step);
        visit(path, old.filter(|_| before.is_empty()), new.filter(|_| after.is_empty()));
        walk(before, after, path, visit);
        path.pop();
    };
    for (step, value) in after {
        descend(step, unmatched.remove(&step), Some(value));
    }
    for (step, value) in before.into_iter().filter(|(step, _)| unmatched.contains_key(step)) {
        descend(step, Some(value), None);
    }
}

fn children<'a>(node: Node<'a>) -> Children<'a> {
    match node {
        Some(Json::Object(members)) => members.iter().map(|it| (Step::Key(&it.0), &it.1)).collect(),
        Some(Json::Array(items)) => (0..).map(Step::Index).zip(items).collect(),
        _ => Vec::new(),
    }
}

fn is_same(old: &Json, new: &Json) -> bool {
    match (old, new) {
        (Json::Integer(a) | Json::Float(a), Json::Integer(b) | Json::Float(b)) => same_number(a, b),
        _ => old == new,
    }
}

/// Writes a path as in `items[0].sku`.
fn label(path: &[Step]) -> String {
    let part = |(depth, step): (usize, &Step)| match step {
        Step::Key(key) if depth == 0 => visible(key, NAME_CHARS),
        Step::Key(key) => format!(".{}", visible(key, NAME_CHARS)),
        Step::Index(index) => format!("[{index}]"),
    };
    visible(&path.iter().enumerate().map(part).collect::<String>(), 2 * NAME_CHARS)
}

/// Returns a value as a search would spell it. An array or an object must be empty.
fn spelling<'a>(value: &'a Json) -> &'a str {
    match value {
        Json::Null => "null",
        Json::Bool(true) => "true",
        Json::Bool(false) => "false",
        Json::Integer(text) | Json::Float(text) => text,
        Json::String(text) => text,
        Json::Array(_) => "[]",
        Json::Object(_) => "{}",
    }
}

/// Writes a value. A string gets quotes if it is blank or could be mistaken for another type.
fn show(value: &Json, chars_max: usize) -> String {
    let Json::String(text) = value else { return spelling(value).into() };
    let shown = visible(text, chars_max);
    let needs_quotes = shown.trim().is_empty() || Json::parse(&shown, 1).is_ok();
    if needs_quotes { format!("\"{shown}\"") } else { shown }
}

fn search_url(path: &[Step], value: &Json, links: &Links) -> Option<String> {
    let mut name = String::from("details");
    for step in path {
        // A search looks into every element of an array, so its path has no indexes.
        let Step::Key(key) = step else { continue };
        if key.is_empty() || name.len() + key.len() > LINKED_BYTES_MAX {
            return None;
        }
        name += if matches!(*key, "gt" | "gte" | "lt" | "lte") { ".~" } else { "." };
        name += &key.replace('~', "~~").replace('.', "~.");
    }
    let is_searchable = !matches!(value, Json::Array(_) | Json::Object(_));
    let text = spelling(value);
    (is_searchable && text.len() <= LINKED_BYTES_MAX).then(|| links.search(&name, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(old: &str, new: &str, rows: usize) -> Changes {
        let (old, new) = (Json::parse(old, 10).unwrap(), Json::parse(new, 10).unwrap());
        let links = Links::new("c");
        let [old, new] = [&old, &new]
            .map(|it| Source { values: Some(it), erased: crate::erased::of_entity(it, &links) });
        compare(&old, &new, Limits { rows, chars: 5 }, &links)
    }

    fn lines(details: &Details) -> Vec<String> {
        let line = |it: &Detail| format!("{} {:?} {}", it.path, it.before, it.value);
        details.rows.iter().map(line).collect()
    }

    #[test]
    fn a_comparison_goes_by_path_type_and_exact_value() {
        let found = changes(
            r#"{"same":1.50,"n":7,"big":10000000000000000000001,"box":{"a":1},"list":[1,2]}"#,
            r#"{"same":15e-1,"n":"7","big":10000000000000000000002,"box":[],"list":[1]}"#,
            9,
        );
        let big = r#"big Some("10000000000000000000001") 10000000000000000000002"#;
        assert_eq!(lines(&found.set), [r#"n Some("7") "7""#, big, "box None []"]);
        assert_eq!(lines(&found.dropped), ["box.a None 1", "list[1] None 2"]);
        assert_eq!(found.unchanged, 2);
    }

    #[test]
    fn an_erased_value_is_one_row_and_never_counts_as_unchanged() {
        let erased = r#"{"erased_by":"SYSTEM:erasure:1"}"#;
        let old = format!(r#"{{"a":{erased},"b":{erased},"c":1}}"#);
        let found = changes(&old, &format!(r#"{{"a":{erased},"b":null,"c":{erased}}}"#), 9);
        assert_eq!(lines(&found.set), ["a None Erased", "b None null", r#"c Some("1") Erased"#]);
        assert_eq!((found.unchanged, found.dropped.rows.len()), (0, 0));
    }

    #[test]
    fn rows_are_limited_and_links_escape_keys() {
        let found = changes("{}", r#"{"a.b~":[{"gt":"x y"}],"c":1,"d":2}"#, 1).set;
        assert_eq!(found.omitted, 2);
        let url = "/chains/c/search?details.a%7E.b%7E%7E.%7Egt=x+y";
        assert_eq!(found.rows[0].url.as_deref(), Some(url));
    }
}
