//! The part of an event that a column supplies, and how column names are compared.

/// The part of an event that a column supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Entity,
    Type,
    Id,
    Time,
    Version,
    Corrects,
    Void,
    Inputs,
    /// The names of the erasable details.
    Erasable,
    /// One of the fields that refer to off-chain data.
    Reference(&'static str),
    /// A JSON object of details.
    Details,
    /// A single detail.
    Detail,
    /// A field that the chain added to an exported event. It is not imported.
    ChainAdded,
}

impl Role {
    /// Returns whether the values are identifiers, which stay text whatever they look like.
    pub(super) fn is_name(self) -> bool {
        matches!(self, Self::Entity | Self::Type | Self::Id | Self::Corrects)
    }

    /// Returns the name of the event field that the column fills.
    pub(super) fn field(self) -> Option<&'static str> {
        Some(match self {
            Self::Entity => "entity_id",
            Self::Type => "event_type",
            Self::Id => "event_id",
            Self::Time => "occurred_at",
            Self::Version => "expected_version",
            Self::Corrects => "corrects",
            Self::Void => "void",
            Self::Inputs => "inputs",
            Self::Erasable => "erasable",
            Self::Reference(field) => field,
            Self::Details => "details",
            Self::Detail | Self::ChainAdded => return None,
        })
    }
}

/// Returns whether two names differ only in case, spaces and punctuation.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    one == other || (letters(one).next().is_some() && letters(one).eq(letters(other)))
}

/// Converts a heading to the name of a detail: `Gross Weight` becomes `gross_weight`.
pub(crate) fn key(heading: &str) -> String {
    if heading.bytes().all(|byte| byte.is_ascii_graphic()) {
        return heading.to_ascii_lowercase();
    }
    heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}
