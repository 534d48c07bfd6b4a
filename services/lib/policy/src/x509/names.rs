//! X.509 name constraints, with which a CA restricts the alternative names of the certificates
//! below it.

use std::mem::discriminant;

use x509_parser::prelude::{GeneralName, GeneralSubtree, NameConstraints};

/// A subject alternative name, or a subtree in a name constraint. Domains are in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Name {
    Dns(String),
    /// A mailbox and a domain. A subtree may omit the mailbox.
    Email(Option<String>, String),
    /// The host of a URI.
    Uri(String),
    /// An IP address. In a subtree, the address is followed by a mask.
    Ip(Vec<u8>),
}

impl Name {
    pub(super) fn new(name: &GeneralName<'_>) -> Option<Self> {
        Some(match *name {
            GeneralName::DNSName(domain) => Self::Dns(domain.to_ascii_lowercase()),
            GeneralName::RFC822Name(address) => match address.rsplit_once('@') {
                Some((user, domain)) => Self::Email(Some(user.into()), domain.to_ascii_lowercase()),
                None => Self::Email(None, address.to_ascii_lowercase()),
            },
            GeneralName::URI(uri) => {
                let rest = uri.split_once("://").map_or(uri, |(_, rest)| rest);
                let host = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
                Self::Uri(host.split(':').next()?.to_ascii_lowercase())
            }
            GeneralName::IPAddress(bytes) => Self::Ip(bytes.to_vec()),
            _ => return None,
        })
    }

    fn is_within(&self, subtree: &Self) -> bool {
        match (self, subtree) {
            (Self::Dns(name), Self::Dns(domain))
            | (Self::Uri(name), Self::Uri(domain))
            | (Self::Email(_, name), Self::Email(None, domain)) => {
                name.strip_suffix(domain).is_some_and(|head| {
                    domain.is_empty()
                        || domain.starts_with('.')
                        || head.is_empty()
                        || head.ends_with('.')
                })
            }
            (Self::Ip(address), Self::Ip(range)) if range.len() == 2 * address.len() => {
                let (network, mask) = range.split_at(address.len());
                address.iter().zip(network).zip(mask).all(|((a, n), mask)| (a ^ n) & mask == 0)
            }
            (Self::Email(..), _) => self == subtree,
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Constraints {
    permitted: Vec<Name>,
    excluded: Vec<Name>,
}

impl Constraints {
    pub(super) fn new(extension: &NameConstraints<'_>) -> Self {
        let names = |subtrees: &Option<Vec<GeneralSubtree<'_>>>| {
            subtrees.iter().flatten().filter_map(|subtree| Name::new(&subtree.base)).collect()
        };
        Self {
            permitted: names(&extension.permitted_subtrees),
            excluded: names(&extension.excluded_subtrees),
        }
    }

    /// Returns whether a certificate with these names satisfies the constraints.
    pub(super) fn allow(&self, alternative_names: Option<&[Name]>, common_name: &str) -> bool {
        match alternative_names {
            Some(names) => names.iter().all(|name| self.allow_name(name)),
            // Without alternative names, old clients would treat the common name as a host name,
            // which would bypass the constraints.
            None => !is_host_name(common_name),
        }
    }

    fn allow_name(&self, name: &Name) -> bool {
        let restricted = self.permitted.iter().any(|p| discriminant(p) == discriminant(name));
        let within = |subtrees: &[Name]| subtrees.iter().any(|subtree| name.is_within(subtree));
        (!restricted || within(&self.permitted)) && !within(&self.excluded)
    }
}

fn is_host_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b':');
    name.strip_suffix('.').unwrap_or(name).split('.').enumerate().all(|(index, label)| {
        (index == 0 && label == "*")
            || !label.is_empty() && !label.starts_with('-') && label.bytes().all(allowed)
    })
}
