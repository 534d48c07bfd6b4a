//! The `selvage proof verify` command, for receipts and for bundles.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use selvage_proof::{ConfigPath, Genesis, Proved, Receipt, Require, Shortfall, Trust, bundle};

use super::{
    input::{Objects, read_configs},
    report::{self, Tally},
};
use crate::witness_args::WitnessArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage proof verify receipt.json --genesis genesis.block
  selvage proof verify lot-007.jsonl --genesis genesis.block --configs configs.json --require committed

It exits with 1 if the file is not valid, if an event changed nothing, or if a sender's signature does
not hold. A receipt that proves only ordering passes and says so, unless it leaves out the outcome of
an event with an expected_version on a chain that signs outcomes.")]
pub(crate) struct Verify {
    /// The receipt or the bundle, or - for standard input
    #[arg(value_name = "RECEIPT")]
    file: PathBuf,
    /// The chain's block 0, from a source that you trust
    #[arg(long, value_name = "FILE")]
    pub(super) genesis: PathBuf,
    /// The chain's later configs, from `selvage proof configs` or in a newer receipt. The keys that
    /// they have replaced are refused
    #[arg(long, value_name = "FILE")]
    configs: Option<PathBuf>,
    /// The namespace that holds the chain's events
    #[arg(long, value_name = "NAME", default_value = "events")]
    namespace: String,
    /// Ask for less, or for more, than by default
    #[arg(long, value_name = "WHAT")]
    require: Option<Required>,
    #[command(flatten)]
    witnesses: WitnessArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Required {
    /// The event is in a signed block, whatever became of it
    Ordered,
    /// A Committer has signed that the event was committed
    Committed,
}

impl Verify {
    /// Prints each event that passes to standard output, and what is proved to standard error.
    pub(super) fn run(&self, genesis: &Genesis) -> anyhow::Result<()> {
        let configs = match &self.configs {
            Some(path) => read_configs(path, genesis)?,
            None => ConfigPath::new(genesis),
        };
        let (namespace, demands) = (self.namespace.clone(), self.witnesses.demands()?);
        let trust = Trust { configs, namespace, demands };

        let (mut objects, shown) = (Objects::open(&self.file)?, self.file.display());
        let invalid = || format!("{shown} is not a valid receipt");
        let first =
            objects.next().with_context(invalid)?.context("it is empty").with_context(invalid)?;
        if bundle::is_bundle(first.get()) {
            let tally = self.verify_bundle(first.get(), objects, &trust);
            return self.conclude(
                tally.with_context(|| format!("{shown} is not a valid bundle"))?,
                &trust,
            );
        }
        let mut verify = || {
            let receipt = Receipt::parse(first.get().as_bytes())?;
            ensure!(matches!(objects.next(), Ok(None)), "it has more text after the receipt");
            Ok(receipt.verify_with(&trust)?)
        };
        let proved = verify().with_context(invalid)?;
        eprint!("{}", report::receipt(&proved, &trust, self.configs.is_some())?);
        if let Err(shortfall) = proved.check(self.require()) {
            bail!("{shortfall}; {}", remedy(shortfall));
        }
        Ok(print_event(&mut io::stdout(), &proved)?)
    }

    fn verify_bundle(
        &self,
        header: &str,
        mut objects: Objects,
        trust: &Trust,
    ) -> anyhow::Result<Tally> {
        let (mut reader, mut tally) = (bundle::Reader::start(header, trust)?, Tally::default());
        let mut out = BufWriter::new(io::stdout().lock());
        for number in 2_u64.. {
            let at = || format!("record {number}");
            let Some(record) = objects.next().with_context(at)? else { break };
            let Some(proved) = reader.read(record.get()).with_context(at)? else { continue };
            let checked = proved.check(self.require());
            match checked {
                Ok(()) => print_event(&mut out, &proved)?,
                Err(shortfall) => eprintln!("event {:?}: {shortfall}", proved.event.id),
            }
            tally.add(proved, checked.err());
        }
        out.flush()?;
        Ok(reader.finish().map(|()| tally)?)
    }

    fn conclude(&self, tally: Tally, trust: &Trust) -> anyhow::Result<()> {
        eprint!("{}", tally.report(trust, self.configs.is_some()));
        match tally.shortfalls() {
            Some((count, first)) => bail!("{count} of the events did not pass; {}", remedy(first)),
            None => Ok(()),
        }
    }

    fn require(&self) -> Require {
        match self.require {
            None => Require::default(),
            Some(Required::Ordered) => Require::Ordered,
            Some(Required::Committed) => Require::Committed,
        }
    }
}

fn remedy(shortfall: Shortfall) -> &'static str {
    match shortfall {
        Shortfall::ChangedNothing(_) | Shortfall::Forged => {
            "--require ordered accepts an event that was only ordered"
        }
        Shortfall::OrderingOnly(_) | Shortfall::MayHaveLost => {
            "get the receipt again, or pass --require ordered"
        }
    }
}

fn print_event(out: &mut impl Write, proved: &Proved) -> io::Result<()> {
    writeln!(out, "{}", String::from_utf8_lossy(&proved.event.json))
}
