//! Recognises the service links that Kubernetes adds to a pod's environment for each Service in its
//! namespace.
//!
//! They are named after the Service, so those of a Service called `sc-vc` have the same prefix as a
//! VC's settings.

use std::net::IpAddr;

/// Returns whether a variable has both the name and the value of a service link.
pub(super) fn is_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    match words[..] {
        [.., "SERVICE", "HOST"] => value.parse::<IpAddr>().is_ok(),
        [.., "PORT", port, "TCP" | "UDP" | "SCTP"]
        | [.., "PORT", port, "TCP" | "UDP" | "SCTP", "PROTO" | "PORT" | "ADDR"] => is_port(port),
        // The name of the port may follow `SERVICE_PORT`.
        _ if words.windows(2).any(|pair| pair == ["SERVICE", "PORT"]) && is_port(value) => true,
        [.., "PORT"] => ["tcp://", "udp://", "sctp://"].iter().any(|it| value.starts_with(it)),
        _ => false,
    }
}
