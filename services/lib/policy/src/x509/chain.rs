//! Finds a certificate's chain to a root CA.
//!
//! A chain is validated as of one second after the start of the certificate's own validity period.
//! The result therefore never depends on the clock, and every committer always agrees on it.

use super::{Certificate, CertificateError};

/// Go's limit on the signature checks in one search for a chain.
const SIGNATURE_CHECKS_MAX: usize = 100;

/// The root and intermediate CAs of one MSP.
#[derive(Debug)]
pub(crate) struct Authorities {
    pub(crate) roots: Vec<Certificate>,
    pub(crate) intermediates: Vec<Certificate>,
}

impl Authorities {
    pub(crate) fn new(mut roots: Vec<Certificate>, mut intermediates: Vec<Certificate>) -> Self {
        for list in [&mut roots, &mut intermediates] {
            list.sort_by(|a, b| a.der.cmp(&b.der));
            list.dedup_by(|a, b| a.der == b.der);
        }
        Self { roots, intermediates }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Certificate> {
        self.roots.iter().chain(&self.intermediates)
    }

    /// Returns the chain above `leaf`, from its issuer to a root. It is empty if `leaf` is a root.
    /// Fails unless there is exactly one valid chain.
    pub(crate) fn issuers(
        &self,
        leaf: &Certificate,
    ) -> Result<Vec<&Certificate>, CertificateError> {
        let mut search = Search { authorities: self, leaf, found: Vec::new(), checks: 0 };
        if search.admits(leaf) {
            if self.roots.iter().any(|root| root.der == leaf.der) {
                return Ok(Vec::new());
            }
            search.extend(&[]);
        }
        match search.found.pop() {
            Some(chain) if search.found.is_empty() => Ok(chain),
            Some(_) => Err(CertificateError::ManyChains),
            None => Err(CertificateError::NoChain),
        }
    }

    /// Returns the canonical form of `certificate`, whose ECDSA signature has a low `s`.
    ///
    /// Anyone can negate the `s` of an ECDSA signature, and so derive a second valid certificate
    /// from the first. If both counted, one key holder could pass for two signers.
    pub(crate) fn canonical(
        &self,
        certificate: Certificate,
    ) -> Result<Certificate, CertificateError> {
        if !certificate.signed.is_ecdsa() {
            return Ok(certificate);
        }
        let issuer = match certificate.is_issued_by(&certificate) {
            true => &certificate,
            false => *self.issuers(&certificate)?.first().ok_or(CertificateError::NoChain)?,
        };
        certificate.with_low_s(issuer).ok_or(CertificateError::Malformed)
    }
}

struct Search<'a, 'l> {
    authorities: &'a Authorities,
    leaf: &'l Certificate,
    found: Vec<Vec<&'a Certificate>>,
    checks: usize,
}

impl<'a> Search<'a, '_> {
    /// Finds every path to a root from the last certificate of `chain`, or from the leaf if it is
    /// empty.
    fn extend(&mut self, chain: &[&'a Certificate]) {
        let (leaf, roots) = (self.leaf, self.authorities.roots.len());
        let top = chain.last().copied().unwrap_or(leaf);
        for (index, issuer) in self.authorities.all().enumerate() {
            let same =
                |other: &Certificate| other.subject == issuer.subject && other.spki == issuer.spki;
            if issuer.subject != top.issuer || same(leaf) || chain.iter().copied().any(same) {
                continue;
            }
            self.checks += 1;
            if self.checks <= SIGNATURE_CHECKS_MAX
                && self.admits(issuer)
                && issuer.intermediates_below_max.is_none_or(|max| chain.len() <= max as usize)
                && issuer.constraints.as_ref().is_none_or(|constraints| {
                    constraints.allow(leaf.alternative_names.as_deref(), &leaf.common_name)
                })
                && top.is_issued_by(issuer)
            {
                let longer = [chain, &[issuer]].concat();
                if index < roots { self.found.push(longer) } else { self.extend(&longer) }
            }
        }
    }

    fn admits(&self, certificate: &Certificate) -> bool {
        let time = self.leaf.validity.start() + 1;
        certificate.may_be_in_chain && certificate.validity.contains(&time)
    }
}
