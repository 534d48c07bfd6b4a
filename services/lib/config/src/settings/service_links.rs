//! The variables that Kubernetes gives a pod for each Service in its namespace.
//!
//! They are named after the Service, so those of one called `sc-vc` start as a VC's settings do.

use std::net::IpAddr;

/// Whether a variable has the name and the value of such a link.
pub(super) fn is_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    match words[..] {
        [.., "SERVICE", "HOST"] => value.parse::<IpAddr>().is_ok(),
        [.., "PORT", port, "TCP" | "UDP" | "SCTP"]
        | [.., "PORT", port, "TCP" | "UDP" | "SCTP", "PROTO" | "PORT" | "ADDR"] => is_port(port),
        // The port's own name may follow.
        _ if words.windows(2).any(|pair| pair == ["SERVICE", "PORT"]) && is_port(value) => true,
        [.., "PORT"] => ["tcp://", "udp://", "sctp://"].iter().any(|it| value.starts_with(it)),
        _ => false,
    }
}
