//! Builds the URLs of a chain's pages.
//!
//! Ids go in the query string, because a path cannot hold an id such as `..`.

use serde::Serialize;

/// The path under which all pages of one chain are.
#[derive(Clone)]
pub(crate) struct Links {
    pub base: String,
}

impl Links {
    pub(crate) fn new(chain: &str) -> Self {
        Self { base: format!("/chains/{chain}") }
    }

    /// Returns the URL of the chain's page `name`, with the given query parameters.
    pub(crate) fn page(&self, name: &str, parameters: &[impl Serialize]) -> String {
        url(&format!("{}/{name}", self.base), parameters)
    }

    pub(crate) fn entity(&self, id: &str) -> String {
        self.page("entity", &[("id", id)])
    }

    pub(crate) fn event(&self, id: &str) -> String {
        self.page("event", &[("id", id)])
    }

    pub(crate) fn block(&self, number: u64) -> String {
        self.page("block", &[("id", number)])
    }

    /// Returns the URL of a search with one of the API's conditions.
    pub(crate) fn search(&self, name: &str, value: &str) -> String {
        self.page("search", &[(name, value)])
    }
}

/// Appends `parameters`, which are pairs of a name and a value, to `path`.
pub(crate) fn url(path: &str, parameters: &[impl Serialize]) -> String {
    match serde_urlencoded::to_string(parameters).expect("the parameters are pairs") {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}
