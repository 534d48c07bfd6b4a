//! Types of settings that have their own text form: endpoints, durations, sizes and secrets.

use std::{fmt, net::SocketAddr, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Why text is not an [`Endpoint`], an [`Interval`] or a [`ByteSize`]. Each variant holds the text
/// to show.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The text is not an endpoint.
    #[error("{0:?} is not host:port, such as localhost:9001")]
    Endpoint(String),
    /// The text is not an interval.
    #[error("{0:?} is not a time with a unit, such as 500ms or 1m30s")]
    Interval(String),
    /// The interval is too long to add to a clock.
    #[error("{0:?} is over the limit of 100 years")]
    IntervalTooLong(String),
    /// The text is not a size.
    #[error("{0:?} is not a whole number of bytes with an optional unit, such as 512MiB or 10GB")]
    ByteSize(String),
}

/// An address of the form `host:port`. A listener with an empty host binds every interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The port. For a listener, 0 means any free port.
    pub port: u16,
}

impl Endpoint {
    /// Returns the endpoint `host:port`.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }

    /// Returns the endpoint `127.0.0.1:port`.
    pub fn loopback(port: u16) -> Self {
        Self::new("127.0.0.1", port)
    }
}

impl FromStr for Endpoint {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let host = host.trim_start_matches('[').trim_end_matches(']');
            let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
            Some(Self::new(host, port.parse().ok()?)).filter(|_| host.chars().all(allowed))
        };
        // Text before an `@` may be a password, so the error leaves it out.
        let shown = text.rsplit_once('@').map_or(text.into(), |(_, place)| format!("…@{place}"));
        parse().ok_or(ParseError::Endpoint(shown))
    }
}

impl TryFrom<String> for Endpoint {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// A duration, written like `500ms` or `1m30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval(pub Duration);

impl Interval {
    /// Returns an interval of `count` milliseconds.
    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    /// Returns an interval of `count` seconds.
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Interval {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        /// Long enough for any setting, and short enough to add to a clock without overflow.
        const MAX: Duration = Duration::from_secs(100 * 365 * 86_400);
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= MAX => Ok(Self(duration)),
            Ok(_) => Err(ParseError::IntervalTooLong(text.into())),
            Err(_) => Err(ParseError::Interval(text.into())),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A number of bytes, written like `4096`, `512MiB`, `10Gi` or `2GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

/// The prefixes of the units, from the first power of 1000 or 1024 up.
const SIZE_PREFIXES: [&str; 4] = ["K", "M", "G", "T"];

impl FromStr for ByteSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
            let count: u64 = text.trim().strip_suffix(unit)?.parse().ok()?;
            let unit = unit.trim_start().to_ascii_uppercase();
            let unit = unit.strip_suffix('B').unwrap_or(&unit);
            let (prefix, base) = unit.strip_suffix('I').map_or((unit, 1000u64), |it| (it, 1024));
            let power = match unit {
                "" => 0,
                _ => 1 + SIZE_PREFIXES.iter().position(|it| *it == prefix)? as u32,
            };
            count.checked_mul(base.pow(power)).map(Self)
        };
        parse().ok_or_else(|| ParseError::ByteSize(text.into()))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIZE_PREFIXES.len().min((self.0.trailing_zeros() % u64::BITS / 10) as usize) {
            0 => write!(f, "{}B", self.0),
            power => write!(f, "{}{}iB", self.0 >> (10 * power), SIZE_PREFIXES[power - 1]),
        }
    }
}

impl Serialize for ByteSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

/// Text that must stay out of logs. Its `Debug` output hides the content.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_print_as_they_parse() {
        for text in ["localhost:9001", ":4001", "[::1]:80", "vc-0.vc.default.svc:6001"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
        for text in ["9001", "localhost", "host:99999", "http://host:80", "a b:1"] {
            assert!(
                text.parse::<Endpoint>().unwrap_err().to_string().contains("host:port"),
                "{text}"
            );
        }
    }

    #[test]
    fn sizes_take_binary_and_decimal_units_and_print_as_they_parse() {
        let sizes = [("0", 0), ("1500", 1500), ("4 KiB", 4096), ("10Gi", 10 << 30), ("2kB", 2000)];
        for (text, bytes) in sizes {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
            assert_eq!(ByteSize(bytes).to_string().parse(), Ok(ByteSize(bytes)));
        }
        assert_eq!(ByteSize(10 << 30).to_string(), "10GiB");
        for text in ["", "GiB", "-1", "1.5GiB", "1iB", "3 PB", "99999999999TiB"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn intervals_take_gos_spellings_and_need_a_unit() {
        for (text, millis) in [("500ms", 500), ("1m30s", 90_000), ("1.5s", 1500), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Interval::millis(millis)));
        }
        assert!("5".parse::<Interval>().unwrap_err().to_string().contains("unit"));
    }
}
