//! Parses the `OTEL_*` variables.
//!
//! An invalid value is an error here, although other programs fall back on the default. With a
//! fallback, a mistyped ratio would trace everything.

use std::{path::PathBuf, time::Duration};

use http::Uri;
use selvage_config::{Endpoint, Tls, TlsMode};

use crate::trace::Sampling;

/// The largest allowed export queue, in spans. The queue's memory is allocated at startup.
const QUEUE_SPANS_MAX: u32 = 1 << 20;

/// An `OTEL_*` variable has an invalid value.
#[derive(Debug, thiserror::Error)]
#[error("{name} is {value:?}, but must be {wanted}")]
pub struct BadVariable {
    name: String,
    value: String,
    wanted: &'static str,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) collector: Endpoint,
    /// The URL to post spans to, if the protocol is HTTP and not gRPC.
    pub(crate) http_url: Option<String>,
    pub(crate) tls: Tls,
    pub(crate) timeout: Duration,
    pub(crate) sampling: Sampling,
    pub(crate) queue_spans: usize,
    pub(crate) delay: Duration,
    pub(crate) service_name: Option<String>,
}

impl Settings {
    /// Reads the variables through `lookup`. Returns `None` if they name no collector, or turn
    /// tracing off.
    pub(crate) fn read(
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, BadVariable> {
        let named = |name: &str| {
            let value = lookup(name).map(|value| value.trim().to_owned());
            Variable { name: name.into(), value: value.filter(|value| !value.is_empty()) }
        };
        let otlp = |suffix: &str| match named(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}")) {
            Variable { value: None, .. } => named(&format!("OTEL_EXPORTER_OTLP_{suffix}")),
            specific => specific,
        };
        if named("OTEL_SDK_DISABLED").flag()?
            || named("OTEL_TRACES_EXPORTER").one_of(&["otlp", "none"], "otlp or none")? == "none"
        {
            return Ok(None);
        }
        let plain = otlp("INSECURE").flag()?;
        let endpoint = otlp("ENDPOINT");
        let is_http = endpoint.value.is_some()
            && otlp("PROTOCOL").one_of(&["grpc", "http/protobuf"], "grpc or http/protobuf")?
                != "grpc";
        let wanted = match is_http {
            true => "the URL of a collector's HTTP port, such as http://localhost:4318",
            false => "the URL of a collector's gRPC port, such as http://localhost:4317",
        };
        let parse = |text: &str| {
            let url: Uri = text.parse().ok()?;
            let http_url = match is_http {
                true => Some(http_url(&url, endpoint.name.contains("_TRACES_"))?),
                false if matches!(url.path(), "" | "/") => None,
                false => return None,
            };
            Some((collector(&url, plain)?, http_url))
        };
        let Some(((collector, secure), http_url)) = endpoint.parse(wanted, parse)? else {
            return Ok(None);
        };
        otlp("COMPRESSION").one_of(&["none"], "none")?;

        let path = |suffix| otlp(suffix).value.map(PathBuf::from);
        let (cert_path, key_path) = (path("CLIENT_CERTIFICATE"), path("CLIENT_KEY"));
        let mode = match cert_path.is_some() || key_path.is_some() {
            _ if !secure => TlsMode::None,
            true => TlsMode::Mtls,
            false => TlsMode::Tls,
        };
        let ca_cert_paths = path("CERTIFICATE").into_iter().collect();
        let size = |text: &str| text.parse().ok().filter(|it| (1..=QUEUE_SPANS_MAX).contains(it));
        let size = |name| named(name).parse("from 1 to 1048576", size);
        size("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")?;
        Ok(Some(Self {
            collector,
            http_url,
            tls: Tls { mode, cert_path, key_path, ca_cert_paths, ..Tls::default() },
            timeout: otlp("TIMEOUT").millis(10_000)?,
            sampling: sampling(&named("OTEL_TRACES_SAMPLER"), &named("OTEL_TRACES_SAMPLER_ARG"))?,
            queue_spans: size("OTEL_BSP_MAX_QUEUE_SIZE")?.unwrap_or(8192) as usize,
            delay: named("OTEL_BSP_SCHEDULE_DELAY").millis(1000)?,
            service_name: named("OTEL_SERVICE_NAME").value,
        }))
    }
}

/// Returns the URL to which OTLP/HTTP posts spans. The variable for traces gives that URL in full,
/// while the generic variable gives a base URL.
fn http_url(url: &Uri, is_complete: bool) -> Option<String> {
    let path = match is_complete {
        true => url.path().into(),
        false => format!("{}/v1/traces", url.path().trim_end_matches('/')),
    };
    let query = url.query().map_or(String::new(), |query| format!("?{query}"));
    Some(format!("{}://{}{path}{query}", url.scheme()?, url.authority()?))
}

/// Returns a collector's address, and whether it uses TLS. If the URL has no scheme, it does unless
/// `plain` is set.
fn collector(url: &Uri, plain: bool) -> Option<(Endpoint, bool)> {
    let (secure, usual_port) = match url.scheme_str() {
        Some("http") => (false, 80),
        Some("https") => (true, 443),
        Some(_) => return None,
        None => (!plain, 4317),
    };
    let (authority, host) = (url.authority()?.as_str(), url.host()?);
    let port = if authority == host { usual_port } else { url.port_u16()? };
    let fits = !host.is_empty() && !authority.contains('@');
    fits.then(|| (Endpoint { host: host.trim_matches(['[', ']']).into(), port }, secure))
}

fn sampling(sampler: &Variable, argument: &Variable) -> Result<Sampling, BadVariable> {
    let wanted = "always_on, always_off or traceidratio, with or without parentbased_ before it";
    let known = |text: &str| {
        let name = text.to_lowercase();
        let rule = name.strip_prefix("parentbased_");
        let fixed_ratio = match rule.unwrap_or(&name) {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => None,
            _ => return None,
        };
        Some((fixed_ratio, rule.is_some()))
    };
    let (fixed_ratio, follows_caller) = sampler.parse(wanted, known)?.unwrap_or((None, true));
    let share = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    let ratio = match fixed_ratio {
        Some(ratio) => ratio,
        None => argument.parse("from 0 to 1, such as 0.01", share)?.unwrap_or(1.0),
    };
    Ok(Sampling { ratio, follows_caller })
}

struct Variable {
    name: String,
    /// An empty variable counts as unset.
    value: Option<String>,
}

impl Variable {
    fn parse<T>(
        &self,
        wanted: &'static str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, BadVariable> {
        let refusal = |value: &str| {
            // Text before an @ may be a password, so the error leaves it out.
            let value =
                value.rsplit_once('@').map_or(value.into(), |(_, rest)| format!("…@{rest}"));
            BadVariable { name: self.name.clone(), value, wanted }
        };
        self.value.as_deref().map(|value| parse(value).ok_or_else(|| refusal(value))).transpose()
    }

    /// Returns the choice that the variable names, in any letter case. The first is the default.
    fn one_of(
        &self,
        choices: &[&'static str],
        wanted: &'static str,
    ) -> Result<&'static str, BadVariable> {
        let chosen = |text: &str| choices.iter().copied().find(|it| it.eq_ignore_ascii_case(text));
        Ok(self.parse(wanted, chosen)?.unwrap_or(choices[0]))
    }

    fn flag(&self) -> Result<bool, BadVariable> {
        Ok(self.one_of(&["false", "true"], "true or false")? == "true")
    }

    fn millis(&self, default: u32) -> Result<Duration, BadVariable> {
        let positive = |text: &str| text.parse().ok().filter(|millis: &u32| *millis > 0);
        let millis = self.parse("a number of milliseconds above 0", positive)?;
        Ok(Duration::from_millis(millis.unwrap_or(default).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `variables`, each given as `NAME=value` without the prefix `OTEL_`. A collector's
    /// endpoint is already set, and they may override it.
    fn read(variables: &[&str]) -> Result<Option<Settings>, BadVariable> {
        let all = [&["EXPORTER_OTLP_ENDPOINT=http://collector:4317"], variables].concat();
        Settings::read(|name| {
            let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
            all.iter().rev().find_map(|it| it.strip_prefix(&prefix)).map(Into::into)
        })
    }

    #[test]
    fn traces_are_off_without_a_collector_or_when_switched_off() {
        for off in ["EXPORTER_OTLP_ENDPOINT= ", "SDK_DISABLED=TRUE", "TRACES_EXPORTER=none"] {
            assert!(read(&[off]).unwrap().is_none(), "{off}");
        }
    }

    #[test]
    fn endpoint_decides_the_port_and_tls() {
        for (url, more, endpoint, mode) in [
            ("http://a:1/", "", "a:1", TlsMode::None),
            ("https://a", "", "a:443", TlsMode::Tls),
            ("https://[::1]:2", "EXPORTER_OTLP_CLIENT_KEY=k", "[::1]:2", TlsMode::Mtls),
            ("a:3", "", "a:3", TlsMode::Tls),
            ("a", "EXPORTER_OTLP_INSECURE=true", "a:4317", TlsMode::None),
        ] {
            let specific = format!("EXPORTER_OTLP_TRACES_ENDPOINT={url}");
            let settings = read(&[&specific, more]).unwrap().unwrap();
            assert_eq!((&*settings.collector.to_string(), settings.tls.mode), (endpoint, mode));
        }
    }

    #[test]
    fn http_appends_the_path_for_traces_only_to_the_generic_endpoint() {
        let url = |variable: &str| {
            let variable = format!("EXPORTER_OTLP_{variable}");
            read(&["EXPORTER_OTLP_PROTOCOL=http/protobuf", &variable])
                .map(|it| it.unwrap().http_url)
        };
        for (variable, expected) in [
            ("ENDPOINT=http://a:4318", "http://a:4318/v1/traces"),
            ("ENDPOINT=https://a/otlp/?b=c", "https://a/otlp/v1/traces?b=c"),
            ("TRACES_ENDPOINT=http://[::1]:1/spans/", "http://[::1]:1/spans/"),
            ("TRACES_ENDPOINT=http://a:1", "http://a:1/"),
        ] {
            assert_eq!(url(variable).unwrap().as_deref(), Some(expected));
        }
        assert_eq!(url("TRACES_PROTOCOL=grpc").unwrap(), None);
        for bad in ["ENDPOINT=a:4318", "ENDPOINT=ftp://a", "ENDPOINT=http://user:secret@a"] {
            let refusal = url(bad).unwrap_err().to_string();
            assert!(refusal.contains("http://localhost:4318") && !refusal.contains("secret"));
        }
    }

    #[test]
    fn samplers_have_their_standard_meaning() {
        for (sampler, argument, ratio, follows_caller) in [
            ("", "", 1.0, true),
            ("", "0.5", 0.5, true),
            ("parentbased_traceidratio", "0.01", 0.01, true),
            ("parentbased_always_off", "0.5", 0.0, true),
            ("traceidratio", "1e-3", 0.001, false),
            ("ALWAYS_ON", "", 1.0, false),
        ] {
            let given =
                [format!("TRACES_SAMPLER={sampler}"), format!("TRACES_SAMPLER_ARG={argument}")];
            let settings = read(&[&given[0], &given[1]]).unwrap().unwrap();
            assert_eq!(settings.sampling, Sampling { ratio, follows_caller }, "{given:?}");
        }
    }

    #[test]
    fn bad_value_is_refused_by_its_name() {
        for bad in [
            "TRACES_SAMPLER_ARG=1%",
            "TRACES_SAMPLER_ARG=0,01",
            "TRACES_SAMPLER_ARG=10",
            "TRACES_SAMPLER_ARG=NaN",
            "TRACES_SAMPLER=xray",
            "TRACES_EXPORTER=zipkin",
            "EXPORTER_OTLP_PROTOCOL=http/json",
            "EXPORTER_OTLP_ENDPOINT=http://a:4318/v1/traces",
            "EXPORTER_OTLP_ENDPOINT=http://a:99999",
            "EXPORTER_OTLP_ENDPOINT=https://user:secret@a:1",
            "EXPORTER_OTLP_TIMEOUT=5s",
            "BSP_MAX_QUEUE_SIZE=0",
            "BSP_MAX_QUEUE_SIZE=1048577",
        ] {
            let refusal = read(&[bad]).unwrap_err().to_string();
            let name = bad.split('=').next().unwrap();
            assert!(refusal.starts_with(&format!("OTEL_{name} is ")), "{refusal}");
            assert!(!refusal.contains("secret"));
        }
    }
}
