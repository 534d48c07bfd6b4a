//! Translates the search page's URL into the conditions of the API's search.
//!
//! The URL has the API's own parameters, and also `q`, which is the text of the search box.

use axum::http::Uri;

/// The parameters that the search form has a field for. An empty one is ignored.
pub(crate) const FIELDS: [&str; 6] = ["q", "event_type", "status", "from", "to", "order"];
/// The comparisons of the search box, each with the suffix that the API uses for it.
pub(crate) const OPERATORS: [(&str, &str); 5] =
    [(">=", ".gte"), ("<=", ".lte"), (">", ".gt"), ("<", ".lt"), ("=", "")];

pub(crate) type Pairs = Vec<(String, String)>;

/// A search, without its position in the results.
pub(crate) struct Search(pub Pairs);

impl Search {
    pub(crate) fn of(uri: &Uri) -> Self {
        let mut pairs: Pairs = serde_urlencoded::from_str(uri.query().unwrap_or_default())
            .expect("every query string is a list of pairs");
        pairs.retain(|(name, value)| match &**name {
            "cursor" | "limit" => false,
            name => !FIELDS.contains(&name) || !value.trim().is_empty(),
        });
        Self(pairs)
    }

    /// Returns the first value of a parameter, or an empty string.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.0.iter().find(|it| it.0 == name).map_or("", |it| &it.1)
    }

    /// Returns the text of the search box, if the search has no other condition.
    pub(crate) fn only_text(&self) -> Option<&str> {
        let is_alone = self.0.iter().all(|it| it.0 == "q" || it.0 == "order");
        Some(self.field("q").trim()).filter(|text| is_alone && !text.is_empty())
    }

    /// Returns whether the results come in the order of the chain, which a bundle needs.
    pub(crate) fn has_chain_order(&self) -> bool {
        matches!(self.field("current"), "" | "false")
    }

    /// Returns the API's parameters for one page. Unlike the API, the console shows every outcome
    /// and the newest event first by default.
    pub(crate) fn for_api(&self, limit: usize, cursor: Option<&str>) -> Pairs {
        let mut pairs = Pairs::new();
        for (name, value) in &self.0 {
            match &**name {
                "q" => pairs.extend(conditions(value.trim()).unwrap_or_else(|| {
                    let prefix = value.trim().trim_end_matches('*');
                    vec![("entity_prefix".into(), prefix.into())]
                })),
                _ => pairs.push((name.clone(), value.clone())),
            }
        }
        for (name, default) in [("status", "any"), ("order", "desc")] {
            if self.field(name).is_empty() {
                pairs.push((name.into(), default.into()));
            }
        }
        pairs.push(("limit".into(), limit.to_string()));
        pairs.extend(cursor.map(|cursor| ("cursor".into(), cursor.into())));
        pairs
    }
}

/// Parses conditions on details, such as `lot=007 site="Cold store" celsius>8`. Returns `None` if
/// `text` is anything else.
fn conditions(mut text: &str) -> Option<Pairs> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let (path, rest) = text.split_at(text.find(['=', '<', '>']).filter(|at| *at > 0)?);
        let (rest, suffix) =
            OPERATORS.iter().find_map(|(sign, suffix)| Some((rest.strip_prefix(sign)?, suffix)))?;
        let rest = rest.trim_start();
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            // The last value needs no quotes, even if it contains spaces.
            None if !rest.contains(['=', '<', '>']) => (rest, ""),
            None => rest.split_once(' ').unwrap_or((rest, "")),
        };
        let path = path.trim().strip_prefix("details.").unwrap_or(path.trim());
        pairs.push((format!("details.{path}{suffix}"), value.into()));
        text = rest.trim_start();
    }
    Some(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_box_takes_conditions_or_the_start_of_an_entity() {
        for (text, expected) in [
            ("lot=007", "details.lot=007"),
            (" details.lot = 007 ", "details.lot=007"),
            (r#"a="x y" t>=8 b=Cold store"#, "details.a=x y&details.t.gte=8&details.b=Cold store"),
            ("PALLET-1*", "entity_prefix=PALLET-1"),
            ("<b>", "entity_prefix=<b>"),
            (r#"a="open"#, r#"entity_prefix=a="open"#),
        ] {
            let pairs = Search(vec![("q".into(), text.into())]).for_api(5, None);
            let pairs: Vec<_> = pairs.iter().map(|it| format!("{}={}", it.0, it.1)).collect();
            assert_eq!(pairs.join("&"), format!("{expected}&status=any&order=desc&limit=5"));
        }
    }
}
