use std::fmt;

/// Everything that is wrong with a request. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(pub Vec<Problem>);

/// One thing that is wrong with a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Its kind, in Pydantic's words where it has one: `missing`, `string_too_long`.
    pub kind: &'static str,
    /// The field, from the outside in. Empty for the request as a whole.
    pub path: Vec<String>,
    /// What is wrong, with the limit if there is one.
    pub message: String,
}

impl Problem {
    pub(crate) fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, path: Vec::new(), message: message.into() }
    }

    /// The same problem, seen from the object or array that holds `field`.
    pub(crate) fn within(mut self, field: impl ToString) -> Self {
        /// A key can be as long as the request; an error must not be.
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
