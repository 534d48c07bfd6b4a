//! Reads X.509 certificates in PEM.

use std::net::IpAddr;

use selvage_encoding::pem;
use x509_parser::{
    parse_x509_certificate,
    prelude::{GeneralName, X509Certificate},
};

use crate::Error;

/// Returns the DNS names and IP addresses for which a certificate is valid.
pub fn tls_names(certificate_pem: &str) -> Result<Vec<String>, Error> {
    let text = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    };
    inspect(certificate_pem, |certificate| {
        let extension = certificate.subject_alternative_name().ok().flatten();
        extension.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
    })
}

/// Parses the first PEM block in `text` as a certificate, and returns what `look` reads from it.
pub(crate) fn inspect<T>(
    text: &str,
    look: impl FnOnce(&X509Certificate<'_>) -> T,
) -> Result<T, Error> {
    let text = pem::normalize(text);
    let (_, der) = pem::blocks(&text).next().and_then(Result::ok).ok_or(Error::Certificate)?;
    let (_, certificate) = parse_x509_certificate(&der).or(Err(Error::Certificate))?;
    Ok(look(&certificate))
}
