//! The errors for a request that fails validation.

use std::fmt;

/// All the problems that were found in a request. The list is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(pub Vec<Problem>);

/// One problem with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The kind of problem, such as `missing` or `string_too_long`. It uses Pydantic's name where
    /// one exists.
    pub kind: &'static str,
    /// The path to the field, outermost name first. It is empty if the problem concerns the whole
    /// request.
    pub path: Vec<String>,
    /// A description of the problem, which states the limit if one was exceeded.
    pub message: String,
}

impl Problem {
    pub(crate) fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, path: Vec::new(), message: message.into() }
    }

    /// Creates the problem that a required `field` is absent.
    pub(crate) fn missing(field: &str) -> Self {
        Self::new("missing", "Field required").within(field)
    }

    /// Prepends `field` to the problem's path, for reporting it from the object or array that holds
    /// that field.
    #[must_use]
    pub fn within(mut self, field: impl ToString) -> Self {
        /// A key can be as long as the whole request, so an error shows only its start.
        const SHOWN_CHARS_MAX: usize = 100;
        self.path.insert(0, field.to_string().chars().take(SHOWN_CHARS_MAX).collect());
        self
    }
}

impl From<Problem> for Invalid {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_slice() {
            [] => f.write_str(&self.message),
            path => write!(f, "{}: {}", path.join("."), self.message),
        }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        f.write_str(&problems.join("; "))
    }
}

impl std::error::Error for Invalid {}
