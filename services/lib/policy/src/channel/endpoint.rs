//! Parses the orderer endpoints in a channel config.

use serde::Deserialize;

use super::ConfigError;

/// Fabric-X treats a party id of this number or above as unset.
const NO_PARTY: u32 = 0x10_0000;

/// The address of an orderer, and the services that it offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrdererEndpoint {
    /// The orderer's party, if the config states it.
    pub party: Option<u32>,
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Whether the orderer accepts envelopes through Broadcast.
    pub broadcast: bool,
    /// Whether the orderer serves blocks through Deliver.
    pub deliver: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    id: Option<u32>,
    host: String,
    port: i32,
    api: Vec<String>,
}

impl OrdererEndpoint {
    /// Parses a list such as `id=1,deliver,host:7050`, or the same fields in YAML or JSON. Returns
    /// `None` if the text is well-formed but has no usable port.
    pub(super) fn parse(text: &str) -> Option<Result<Self, ConfigError>> {
        let Some(fields) = list(text).or_else(|| serde_saphyr::from_str(text).ok()) else {
            return Some(Err(ConfigError::Endpoint(text.chars().take(256).collect())));
        };
        let serves = |api| fields.api.is_empty() || fields.api.iter().any(|named| named == api);
        Some(Ok(Self {
            party: fields.id.filter(|id| *id < NO_PARTY),
            port: fields.port.try_into().ok().filter(|port| *port != 0)?,
            broadcast: serves("broadcast"),
            deliver: serves("deliver"),
            host: fields.host,
        }))
    }
}

fn list(text: &str) -> Option<Fields> {
    let mut fields = Fields::default();
    for item in text.split(',').map(str::trim).filter(|_| !text.is_empty()) {
        match item.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("id", id)) => fields.id = Some(id.parse().ok()?),
            Some(("host", host)) => fields.host = host.into(),
            Some(("port", port)) => fields.port = port.parse().ok()?,
            Some(("msp-id", _)) => {}
            Some(_) => return None,
            None if matches!(item, "broadcast" | "deliver") => fields.api.push(item.into()),
            None => {
                let (host, port) = item.rsplit_once(':')?;
                let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
                fields.host = bracketed.or((!host.contains(':')).then_some(host))?.into();
                fields.port = port.parse().ok()?;
            }
        }
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        for (text, party, host, broadcast, deliver) in [
            ("a:7050", None, "a", true, true),
            ("id=0, msp-id=org, deliver, [::1]:7050", Some(0), "::1", false, true),
            ("broadcast,host=a,port=7050", None, "a", true, false),
            (r#"{"id":2,"host":"a","port":7050,"api":["deliver"]}"#, Some(2), "a", false, true),
            ("host: a\nport: 7050", None, "a", true, true),
        ] {
            let expected =
                OrdererEndpoint { party, host: host.into(), port: 7050, broadcast, deliver };
            assert_eq!(OrdererEndpoint::parse(text).unwrap().unwrap(), expected);
        }
    }

    #[test]
    fn nonsense_is_refused_and_an_impossible_port_left_out() {
        for text in ["a", "id=x,a:1", "colour=red,a:1", "a:b", "::1:7050"] {
            assert!(OrdererEndpoint::parse(text).unwrap().is_err(), "{text}");
        }
        assert!(OrdererEndpoint::parse("a:70000").is_none());
    }
}
