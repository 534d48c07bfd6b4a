//! The `selvage chain organisation` commands.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use selvage_admin::reconfigure::{Change, Validity, read_pem};
use selvage_client::rest::Organisation;

use super::change::ChangeArgs;
use crate::client::{confirm::CommonArgs, exit::Exit, print};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Add a member organisation, or replace some of its certificates or revocation lists
    Add(Add),
    /// Remove a member organisation
    #[command(after_help = "Example:\n  selvage chain organisation remove Acme --chain orders")]
    Remove {
        /// The organisation's name
        name: String,
        #[command(flatten)]
        change: ChangeArgs,
    },
    /// List the member organisations
    #[command(after_help = "Example:\n  selvage chain organisation list --chain orders")]
    List(CommonArgs),
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain organisation add Acme --root acme-ca.pem
  selvage chain organisation add Acme --crl acme.crl --identity ./identity

Each flag may be repeated, and each file may be in PEM or DER. For an organisation that the chain
already has, a flag replaces all the files of its kind, and the other kinds stay as they are.")]
pub(crate) struct Add {
    /// The organisation's MSP id: up to 64 letters, digits, dots and hyphens
    name: String,
    /// The certificate of a root CA. A new organisation needs at least one
    #[arg(long, value_name = "FILE")]
    root: Vec<PathBuf>,
    /// The certificate of a CA between a root and the members
    #[arg(long, value_name = "FILE")]
    intermediate: Vec<PathBuf>,
    /// The certificate of an admin. With one, every certificate of the CAs is a member. Without,
    /// each member's certificate needs one of the OUs client, peer, admin and orderer
    #[arg(long, value_name = "FILE")]
    admin: Vec<PathBuf>,
    /// A certificate revocation list
    #[arg(long, value_name = "FILE")]
    crl: Vec<PathBuf>,
    /// The root CA of TLS clients that may call the chain's Committers
    #[arg(long, value_name = "FILE")]
    tls_root: Vec<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Add(it) => it.run().await,
            Self::Remove { name, change } => {
                let (chain, config) = change.connect().await?;
                if config.organisations.iter().all(|it| it.name != name) {
                    let name = print::escape_controls(&name);
                    eprintln!("error: the chain has no member organisation {name}");
                    return Ok(Exit::NotFound);
                }
                change.make((chain, config), &Change::RemoveMember(name)).await
            }
            Self::List(it) => list(it).await,
        }
    }
}

impl Add {
    async fn run(self) -> anyhow::Result<Exit> {
        let (chain, config) = self.change.connect().await?;
        let known = config.organisations.iter().find(|it| it.name == self.name).cloned();
        let mut member = known.unwrap_or(Organisation { name: self.name, ..Default::default() });
        for (paths, label, texts) in [
            (self.root, "CERTIFICATE", &mut member.root_certificates),
            (self.intermediate, "CERTIFICATE", &mut member.intermediate_certificates),
            (self.admin, "CERTIFICATE", &mut member.admin_certificates),
            (self.crl, "X509 CRL", &mut member.revocation_lists),
            (self.tls_root, "CERTIFICATE", &mut member.tls_root_certificates),
        ] {
            if !paths.is_empty() {
                *texts = paths.iter().map(|it| read_pem(it, label)).collect::<Result<_, _>>()?;
            }
        }
        ensure!(
            !member.root_certificates.is_empty(),
            "the chain has no organisation {} yet, so give its CA's certificate with --root",
            member.name
        );
        self.change.make((chain, config), &Change::SetMember(member)).await
    }
}

async fn list(common: CommonArgs) -> anyhow::Result<Exit> {
    let members = common.target.chain()?.config().await?.organisations;
    if common.style.json {
        return members.iter().try_for_each(print::json).map(|()| Exit::Success);
    }
    let row = |it: Organisation| {
        let authorities = [it.root_certificates, it.intermediate_certificates].concat();
        let expiry = authorities.iter().filter_map(|pem| Validity::of(pem).ok());
        let expiry = expiry.map(|validity| validity.not_after).min();
        let expiry = expiry.and_then(|time| Timestamp::try_from(time).ok());
        let expiry = expiry.map_or("never".into(), |time| time.strftime("%F").to_string());
        [it.name, authorities.len().to_string(), expiry, it.revocation_lists.len().to_string()]
    };
    let header = ["NAME", "CAS", "FIRST CA EXPIRES", "REVOCATION LISTS"];
    print::table(Some(header), members.into_iter().map(row)).map(|()| Exit::Success)
}
