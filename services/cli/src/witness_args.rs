//! The flags that say which witnesses a check trusts, and which restores it accepts.

use anyhow::Context;
use clap::Args;
use selvage_proof::{Demands, Hex};
use selvage_tlog::{Policy, VerifierKey};

/// The flags that say what a check demands of a checkpoint.
#[derive(Args)]
pub(crate) struct WitnessArgs {
    /// Accept only blocks that the witness with this verifier key has seen. May be repeated
    #[arg(long = "witness", value_name = "KEY")]
    witnesses: Vec<VerifierKey>,
    /// How many of the witnesses must have seen a block [default: all of them]
    #[arg(long, value_name = "N", requires = "witnesses")]
    witness_threshold: Option<usize>,
    /// Accept the restore with this hash, which otherwise counts as a fork. May be repeated
    #[arg(long, value_name = "HASH", value_parser = |text: &str| Hex::try_from(text.to_lowercase()))]
    pub(crate) accept_restore: Vec<Hex>,
}

impl WitnessArgs {
    pub(crate) fn demands(&self) -> anyhow::Result<Demands> {
        let policy = || Policy::new(self.witnesses.clone(), self.witness_threshold);
        let witnesses = (!self.witnesses.is_empty()).then(policy).transpose();
        let witnesses = witnesses.context("cannot use --witness and --witness-threshold")?;
        Ok(Demands { witnesses, accepted_restores: self.accept_restore.clone() })
    }
}
