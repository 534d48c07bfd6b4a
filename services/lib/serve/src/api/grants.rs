//! Decides what the holder of an API key or a token may do. Nothing here performs I/O.
//!
//! A decision depends only on the grants and on the names in a request, and never on what a chain
//! holds. A refusal therefore reveals nothing about the chain.

use serde::Serialize;

use super::scope::{READERS, Scope};

/// In `chains` and `peers`, this stands for every chain.
const ANY_CHAIN: &str = "*";
/// The most entity prefixes, and their total size. They travel in a header to the Committer.
const ENTITY_PREFIXES_MAX: usize = 100;
const ENTITY_PREFIX_BYTES_MAX: usize = 4 << 10;
/// The longest prefix of event ids. It leaves room for the random part of a generated id.
const ID_PREFIX_CHARS_MAX: usize = 200;

/// The scopes of a key or a token, and the limits within which they apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grants {
    scopes: Vec<Scope>,
    limits: Limits,
}

/// The limits on a key or a token. An empty list allows nothing, and `None` sets no limit, except
/// for `peers`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// The chains that it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chains: Option<Vec<String>>,
    /// The prefixes of the entities that it may read and write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity_prefixes: Option<Vec<String>>,
    /// The types of event that it may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_types: Option<Vec<String>>,
    /// The prefixes of the ids that it may give its events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id_prefixes: Option<Vec<String>>,
    /// The chains that it may write to in a cross-chain transaction. `None` allows none, unless it
    /// has the scope `all`, which may write to the chains that it may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peers: Option<Vec<String>>,
}

/// How a route is kept within a caller's limits. Every route that needs a key declares one.
///
/// Except with [`Bound::Handler`], a caller who is limited to some chains is admitted only if the
/// route's path has the parameter `{chain}`, and that names one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The route shows or changes a whole chain. It is closed to a caller who is limited to some
    /// entities. Unless it only reads, it is also closed to one whose writes are limited.
    Chain,
    /// The route only reads, and shows no event, entity or event id.
    Metadata,
    /// The handler applies the limits on entities, event types and ids.
    Entities,
    /// The handler applies every limit, including the one on chains.
    Handler,
}

/// Why a request is not allowed. The text continues a sentence that starts with "The API key".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The caller has none of these scopes.
    #[error("lacks the scope {}", either(.0))]
    Scope(&'static [Scope]),
    /// The chain is not among the caller's `chains`.
    #[error("may not use the chain '{0:.100}'")]
    Chain(String),
    /// The route covers more than the limit of this name allows.
    #[error("has {0}, so it may not use a route that goes beyond them")]
    Route(&'static str),
    /// The entity has none of the allowed prefixes.
    #[error("may not use the entity '{0:.100}': its entity_prefixes are {list}", list = listed(.1))]
    Entity(String, Vec<String>),
    /// The type is not one of the allowed ones.
    #[error("may not write the event type '{0:.100}': its event_types are {list}", list = listed(.1))]
    EventType(String, Vec<String>),
    /// The id has none of the allowed prefixes.
    #[error("may not use the event id '{0:.100}': its event_id_prefixes are {list}", list = listed(.1))]
    EventId(String, Vec<String>),
    /// The destination of a cross-chain transaction is not among the caller's `peers`.
    #[error(
        "may not write to the chain '{0:.100}' across chains, because its peers do not list it"
    )]
    Peer(String),
    /// A caller who is limited to some entities asked for a namespace that has no entities.
    #[error("has entity_prefixes, so it may read only the namespace '{0}'")]
    Namespace(String),
    /// What was asked for also holds events of other entities.
    #[error("may not read every event of this atomic group, and the answer would hold them all")]
    Group,
}

/// Why limits are invalid.
#[derive(Debug, thiserror::Error)]
pub enum GrantsError {
    /// An item of the named list is not a chain's name.
    #[error("{0}: {1:?} is neither \"*\" nor a chain's name of up to 64 letters, digits, _ and -")]
    ChainName(&'static str, String),
    /// An item of the named list is empty, or has a control character.
    #[error(
        "{0}: an item is empty or has a control character; to set no limit, leave the list out"
    )]
    Blank(&'static str),
    /// There are too many entity prefixes.
    #[error(
        "entity_prefixes: the limit is {ENTITY_PREFIXES_MAX} prefixes, with \
         {ENTITY_PREFIX_BYTES_MAX} bytes in all"
    )]
    EntityPrefixes,
    /// No valid id can be made from a prefix.
    #[error(
        "event_id_prefixes: a prefix may have up to {ID_PREFIX_CHARS_MAX} characters, and may not \
         start with SYSTEM:"
    )]
    IdPrefix,
}

impl Grants {
    /// Checks `limits`, and combines them with `scopes`.
    pub fn new(scopes: Vec<Scope>, mut limits: Limits) -> Result<Self, GrantsError> {
        let Limits { chains, entity_prefixes, event_types, event_id_prefixes, peers } = &limits;
        for (field, list) in [("chains", chains), ("peers", peers)] {
            if let Some(name) = items(list).iter().find(|it| *it != ANY_CHAIN && !is_name(it)) {
                return Err(GrantsError::ChainName(field, format!("{name:.100}")));
            }
        }
        for (field, list) in [
            ("entity_prefixes", entity_prefixes),
            ("event_types", event_types),
            ("event_id_prefixes", event_id_prefixes),
        ] {
            if items(list).iter().any(|it| it.is_empty() || it.contains(char::is_control)) {
                return Err(GrantsError::Blank(field));
            }
        }
        let prefixes = items(entity_prefixes);
        if prefixes.len() > ENTITY_PREFIXES_MAX || prefixes.concat().len() > ENTITY_PREFIX_BYTES_MAX
        {
            return Err(GrantsError::EntityPrefixes);
        }
        let is_unusable =
            |it: &String| it.starts_with("SYSTEM:") || it.chars().count() > ID_PREFIX_CHARS_MAX;
        if items(event_id_prefixes).iter().any(is_unusable) {
            return Err(GrantsError::IdPrefix);
        }
        if let Some(prefixes) = &mut limits.entity_prefixes {
            prefixes.sort();
            prefixes.dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
        }
        Ok(Self { scopes, limits })
    }

    /// Returns the grants that allow everything.
    pub fn unlimited() -> Self {
        Self { scopes: vec![Scope::All], limits: Limits::default() }
    }

    /// Returns the scopes.
    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Returns the limits.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Returns the entity prefixes, if there is such a limit. They are sorted, and none starts with
    /// another.
    pub fn entity_prefixes(&self) -> Option<&[String]> {
        self.limits.entity_prefixes.as_deref()
    }

    /// Returns what an id that is generated for this caller should start with. It is empty if there
    /// is no limit on ids.
    pub fn id_prefix(&self) -> &str {
        items(&self.limits.event_id_prefixes).first().map_or("", String::as_str)
    }

    /// Returns whether other parties' events may be read.
    pub fn reads_all_parties(&self) -> bool {
        self.has_any(READERS)
    }

    /// Returns whether the named chain may be used.
    pub fn may_use_chain(&self, name: &str) -> bool {
        self.may_use_chain_that(|listed| listed == name)
    }

    /// Returns whether a chain may be used, given a test of whether a name is that chain's.
    pub fn may_use_chain_that(&self, is_named: impl Fn(&str) -> bool) -> bool {
        let chains = self.limits.chains.as_ref();
        chains.is_none_or(|chains| chains.iter().any(|it| it == ANY_CHAIN || is_named(it)))
    }

    /// Returns whether an entity may be read and written.
    pub fn may_use_entity(&self, id: &str) -> bool {
        self.entity_prefixes().is_none_or(|prefixes| has_prefix(id, prefixes))
    }

    /// Decides whether a route may be called. `chain` is the one in the route's path, if any.
    pub fn check_route(
        &self,
        (scopes, bound): (&'static [Scope], Bound),
        chain: Option<&str>,
        only_reads: bool,
    ) -> Result<(), Denial> {
        if !self.has_any(scopes) {
            return Err(Denial::Scope(scopes));
        }
        match chain {
            _ if bound == Bound::Handler => return Ok(()),
            Some(chain) => self.check_chain(chain)?,
            None if self.may_use_chain_that(|_| false) => {}
            None => return Err(Denial::Route("chains")),
        }
        if bound == Bound::Entities || (bound == Bound::Metadata && only_reads) {
            return Ok(());
        }
        let exceeded = [
            ("entity_prefixes", self.limits.entity_prefixes.is_some()),
            ("event_types", self.limits.event_types.is_some() && !only_reads),
            ("event_id_prefixes", self.limits.event_id_prefixes.is_some() && !only_reads),
        ];
        exceeded.into_iter().find(|it| it.1).map_or(Ok(()), |it| Err(Denial::Route(it.0)))
    }

    /// Decides whether the named chain may be used.
    pub fn check_chain(&self, name: &str) -> Result<(), Denial> {
        if self.may_use_chain(name) { Ok(()) } else { Err(Denial::Chain(name.into())) }
    }

    /// Decides whether an entity may be read and written.
    pub fn check_entity(&self, id: &str) -> Result<(), Denial> {
        match &self.limits.entity_prefixes {
            Some(all) if !has_prefix(id, all) => Err(Denial::Entity(id.into(), all.clone())),
            _ => Ok(()),
        }
    }

    /// Decides whether events of a type may be written.
    pub fn check_event_type(&self, name: &str) -> Result<(), Denial> {
        match &self.limits.event_types {
            Some(all) if !all.iter().any(|it| it == name) => {
                Err(Denial::EventType(name.into(), all.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Decides whether an event may be given this id.
    pub fn check_event_id(&self, id: &str) -> Result<(), Denial> {
        match &self.limits.event_id_prefixes {
            Some(all) if !has_prefix(id, all) => Err(Denial::EventId(id.into(), all.clone())),
            _ => Ok(()),
        }
    }

    /// Decides whether a cross-chain transaction may write to the named chain.
    pub fn check_peer(&self, name: &str) -> Result<(), Denial> {
        let is_allowed = match &self.limits.peers {
            Some(peers) => peers.iter().any(|it| it == ANY_CHAIN || it == name),
            None => self.scopes.contains(&Scope::All) && self.may_use_chain(name),
        };
        if is_allowed { Ok(()) } else { Err(Denial::Peer(name.into())) }
    }

    fn has_any(&self, wanted: &[Scope]) -> bool {
        self.scopes.iter().any(|scope| *scope == Scope::All || wanted.contains(scope))
    }
}

/// Returns whether `text` has 1 to 64 letters, digits, `_` and `-`.
pub(super) fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=64).contains(&text.len()) && text.bytes().all(is_allowed)
}

fn items(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}

fn has_prefix(text: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

fn either(scopes: &[Scope]) -> String {
    Vec::from_iter(scopes.iter().map(|scope| format!("'{scope}'"))).join(" or ")
}

/// Lists the start of what is allowed. A bulk response may repeat it for each event.
fn listed(allowed: &[String]) -> String {
    let text = Vec::from_iter(allowed.iter().take(100).map(|it| format!("'{it:.200}'"))).join(", ");
    match text.char_indices().nth(250) {
        Some((end, _)) => format!("[{}…]", &text[..end]),
        None => format!("[{text}]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Option<Vec<String>> {
        Some(text.split_whitespace().map(Into::into).collect())
    }

    fn grants(scope: Scope, change: impl FnOnce(&mut Limits)) -> Grants {
        let mut limits = Limits::default();
        change(&mut limits);
        Grants::new(vec![scope], limits).unwrap()
    }

    #[test]
    fn a_route_is_closed_to_a_limited_caller_unless_its_bound_keeps_the_limit() {
        let callers = [
            ("free", grants(Scope::All, |_| ())),
            ("chain", grants(Scope::All, |it| it.chains = list("a"))),
            ("entity", grants(Scope::All, |it| it.entity_prefixes = list("E"))),
            ("type", grants(Scope::All, |it| it.event_types = list("t"))),
            ("id", grants(Scope::All, |it| it.event_id_prefixes = list("i"))),
        ];
        for (bound, chain, only_reads, expected) in [
            (Bound::Chain, Some("a"), true, "free chain type id"),
            (Bound::Chain, Some("a"), false, "free chain"),
            (Bound::Chain, None, true, "free type id"),
            (Bound::Metadata, Some("a"), true, "free chain entity type id"),
            (Bound::Metadata, Some("a"), false, "free chain"),
            (Bound::Metadata, Some("ab"), true, "free entity type id"),
            (Bound::Entities, Some("a"), false, "free chain entity type id"),
            (Bound::Entities, Some("A"), false, "free entity type id"),
            (Bound::Entities, None, true, "free entity type id"),
            (Bound::Handler, None, true, "free chain entity type id"),
        ] {
            let admits = |it: &Grants| it.check_route((READERS, bound), chain, only_reads).is_ok();
            let admitted = Vec::from_iter(callers.iter().filter(|it| admits(&it.1)).map(|it| it.0));
            assert_eq!(admitted.join(" "), expected, "{bound:?} {chain:?} {only_reads}");
        }
    }

    #[test]
    fn only_the_scope_all_has_peers_by_default_and_only_among_its_chains() {
        for (caller, expected) in [
            (grants(Scope::Events, |_| ()), [false, false]),
            (grants(Scope::Events, |it| it.peers = list("a")), [true, false]),
            (grants(Scope::Events, |it| it.peers = list("*")), [true, true]),
            (grants(Scope::All, |_| ()), [true, true]),
            (grants(Scope::All, |it| it.chains = list("b")), [false, true]),
            (grants(Scope::All, |it| it.peers = list("")), [false, false]),
        ] {
            assert_eq!(["a", "b"].map(|it| caller.check_peer(it).is_ok()), expected, "{caller:?}");
        }
    }

    #[test]
    fn prefixes_are_reduced_to_disjoint_ones_and_an_empty_list_allows_nothing() {
        let some = grants(Scope::Read, |it| it.entity_prefixes = list("B-1 A- B- A-7 A-"));
        assert_eq!(some.entity_prefixes(), list("A- B-").as_deref());
        let allowed = ["A-", "B-2", "A", "a-1", "XA-"].map(|id| some.may_use_entity(id));
        assert_eq!(allowed, [true, true, false, false, false]);
        let none = grants(Scope::All, |it| {
            [it.chains, it.entity_prefixes, it.event_types, it.event_id_prefixes] =
                [""; 4].map(list);
        });
        assert!(none.check_chain("a").is_err() && none.check_entity("a").is_err());
        assert!(none.check_event_type("a").is_err() && none.check_event_id("a").is_err());
    }

    #[test]
    fn limits_are_checked_from_both_sides() {
        let entities = |entity_prefixes| {
            Grants::new(Vec::new(), Limits { entity_prefixes, ..Limits::default() }).is_ok()
        };
        let many = |count: usize| Some(Vec::from_iter((0..count).map(|it| format!("{it}-"))));
        let long = |bytes| Some(vec!["x".repeat(bytes)]);
        let tried = [many(100), many(101), long(4096), long(4097), long(0)].map(entities);
        assert_eq!(tried, [true, false, true, false, false]);
        let ids = |event_id_prefixes| {
            Grants::new(Vec::new(), Limits { event_id_prefixes, ..Limits::default() }).is_ok()
        };
        assert_eq!([long(200), long(201), list("SYSTEM:x")].map(ids), [true, false, false]);
    }
}
