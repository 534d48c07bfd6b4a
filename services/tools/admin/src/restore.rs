//! Rebuilds a chain's first replica from whatever copies of the chain remain.
//!
//! Each block is taken from any copy that has it intact, and is checked against the chain's
//! identity. Nothing can prove that the old chain had no later blocks. If it had, sealing a new
//! block forks it. A restored chain therefore stays locked down until the user consents, and the
//! first event that it then seals records the restore.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use selvage_archive::is_url;
use selvage_identity::{ActiveKeys, ChainIdentity};
use selvage_import::{Notice, Notify};
use selvage_ledger::{BlockNumber, block};
use selvage_ordering::backup::{self, Reader, Start, Writer};
use selvage_proof::{ConfigPath, Genesis};
use selvage_proto::common::Block;
use selvage_sidecar::{Blocks, LedgerReader};
use serde::Serialize;

use crate::backup::{Checker, NeededIdentity, hash};

/// A replaced replica's directory is renamed to have this extension, followed by a number.
const ASIDE: &str = "replaced-";

/// The inputs and options of a restore.
pub struct Plan<'a> {
    /// The chain's name.
    pub name: &'a str,
    /// The copies to restore from: backups, archives, replicas' volumes and sidecars' ledgers.
    pub copies: &'a [PathBuf],
    /// The directory with the chain's block 0 and keys.
    pub identity: &'a Path,
    /// The new replica's data directory.
    pub data: &'a Path,
    /// Whether the chain may start without a lockdown, and may end before a block that is damaged
    /// in every copy.
    pub allow_fork: bool,
    /// Whether to set aside (rename) the chain's directory in `data`, and in every volume among
    /// `copies`.
    pub replace: bool,
    /// Whether the admin service will run the chain, and mount its identity from elsewhere.
    pub managed: bool,
    /// If this is set, the older blocks beyond this size are left in the archive among `copies`.
    pub keep_bytes: Option<u64>,
}

/// What a restored chain holds.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The number of blocks.
    pub blocks: u64,
    /// The number of rejected events.
    pub rejections: u64,
    /// The number of accepted events that have no verdict yet.
    pub pending: usize,
    /// The hash of the last block, in hex.
    pub head_hash: String,
    /// Whether the chain starts locked down.
    pub locked_down: bool,
}

/// One copy of the chain to restore from.
struct Source {
    path: PathBuf,
    files: Files,
}

enum Files {
    Chain(Box<Reader>),
    Sidecar(LedgerReader),
}

/// Carries out `plan`, using blocking I/O. It never modifies an existing replica's files, and sets
/// none aside until the new replica is complete. After any failure, the same plan can be run again.
pub fn run(plan: &Plan, notify: Notify) -> anyhow::Result<Summary> {
    ensure!(
        selvage_ordering::is_chain_name(plan.name),
        selvage_ordering::Error::Name(plan.name.into())
    );
    let identity = ChainIdentity::read(plan.identity).context("cannot use the chain's identity")?;
    let target = plan.data.join(plan.name);
    ensure!(
        plan.replace || !target.exists(),
        "{} exists; give --replace to set it aside, and name it with --from to keep its blocks",
        target.display()
    );
    let mut sources = Vec::new();
    for path in plan.copies {
        match Source::open(path, plan.name, notify)? {
            Some(source) => sources.push(source),
            // The operator passes every volume of the chain, and some of them may still be empty.
            None if plan.managed => note(notify, format!("{} holds no blocks", path.display())),
            None => {
                bail!("{} holds no backup, volume or ledger of {:?}", path.display(), plan.name)
            }
        }
    }
    let mut replaced = Vec::new();
    if plan.replace {
        let is_replica =
            |path: &&PathBuf| path.join("journal").is_dir() && aside_number(path).is_none();
        let copies = sources.iter().map(|it| &it.path).filter(is_replica);
        replaced = copies.chain([&target]).filter_map(|path| path.canonicalize().ok()).collect();
        replaced.sort();
        replaced.dedup();
    }
    let holds: Vec<_> =
        replaced.iter().map(|path| backup::hold_replica(path)).collect::<Result<_, _>>()?;

    // A chain's name cannot contain a dot, so this cannot be another chain's directory.
    let staging = plan.data.join(format!("{}.restoring", plan.name));
    if staging.exists() {
        let _no_other_restore = Writer::open(&staging)?;
        fs::remove_dir_all(&staging)
            .with_context(|| format!("cannot remove {}", staging.display()))?;
    }
    let summary = build(plan, &identity, &sources, &staging, notify)
        .inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    for path in replaced {
        let number = last_aside(&path).map_or(1, |(number, _)| number.saturating_add(1));
        let aside = path.with_added_extension(format!("{ASIDE}{number}"));
        rename(&path, &aside)?;
        let (path, aside) = (path.display(), aside.display());
        note(notify, format!("{path} is now {aside}, which can be deleted once the chain runs"));
    }
    rename(&staging, &target)?;
    drop(holds);
    Ok(summary)
}

fn build(
    plan: &Plan,
    identity: &ChainIdentity,
    sources: &[Source],
    staging: &Path,
    notify: Notify,
) -> anyhow::Result<Summary> {
    let readers = || sources.iter().filter_map(Source::reader);
    let mut writer = Writer::open(staging)?;
    if let Some(keep_bytes) = plan.keep_bytes {
        let archive = readers().find_map(Reader::archive);
        let archive = archive.context("--keep-bytes needs the chain's archive among --from")?;
        writer = writer.pruning(archive.clone(), keep_bytes, identity.namespace())?;
    }
    let (head_hash, configs) = copy_blocks(plan, identity, sources, &mut writer, notify)?;
    let identity = &fit_identity(plan, identity, &configs, notify)?;
    for number in 0..readers().map(|reader| reader.extent().rejections).max().unwrap_or(0) {
        let mut found = None;
        for reader in readers() {
            match reader.rejection(number).map_err(anyhow::Error::from) {
                Err(error) if is_outage(&error) => return Err(error),
                read => found = found.or(read.ok().flatten()),
            }
        }
        match found {
            Some(rejection) => writer.add_rejection(&rejection)?,
            None => note(
                notify,
                format!(
                    "rejection {number} is damaged, so the restored chain has no record of that event"
                ),
            ),
        }
    }
    if let Some(archive) = readers().find(|it| plan.keep_bytes.and(it.archive()).is_some()) {
        let (has, archived) = (writer.extent(), archive.extent());
        ensure!(
            has.blocks >= archived.blocks && has.rejections >= archived.rejections,
            "the restored chain lacks records of its archive, so it needs a new archive, and all its \
             blocks to fill that; leave out --keep-bytes"
        );
    }
    let values = writer.restore_values(&Vec::from_iter(readers()), identity.namespace())?;
    values.damage.iter().for_each(|it| note(notify, selvage_telemetry::Causes(it).to_string()));
    if values.lost > 0 {
        let text = "an erasable value that is intact in no copy shows only its digest from now on";
        note(notify, format!("{text}; the chain has {}", values.lost));
    }
    let states = readers().filter_map(|reader| reader.state.clone()).collect();
    let start = match (plan.managed, plan.allow_fork) {
        (true, _) => Start::Declared,
        (false, false) => Start::Locked,
        (false, true) => Start::Open,
    };
    let extent = writer.extent();
    let pending = writer.found(identity, states, &values, start)?;
    if !plan.managed {
        identity.write(&staging.join("identity"))?;
    }
    let (blocks, rejections) = (extent.blocks, extent.rejections);
    Ok(Summary { blocks, rejections, pending, head_hash, locked_down: start != Start::Open })
}

/// Checks that `identity` can seal blocks under the restored chain's last config, and returns it
/// with that config's certificates.
fn fit_identity(
    plan: &Plan,
    identity: &ChainIdentity,
    configs: &ConfigPath,
    notify: Notify,
) -> anyhow::Result<ChainIdentity> {
    let keys = ActiveKeys::new(Arc::new(identity.clone()), configs.latest().block())?;
    let missing = Vec::from_iter(keys.missing().iter().map(ToString::to_string));
    ensure!(
        keys.can_seal(),
        "the identity in {} lacks the chain's current {} key; the restore needs {}",
        plan.identity.display(),
        missing.join(" and "),
        NeededIdentity::of(configs)
    );
    // A chain from release 0.1.0 gains these keys by itself, so its saved identity may lack them.
    for role in missing {
        let text = format!(
            "the identity lacks the chain's current {role} key; once the first replica runs, replace \
             it with `selvage chain rotate {role}`"
        );
        note(notify, text);
    }
    let replaced = Vec::from_iter(identity.superseded(keys.config()).iter().map(|it| it.name()));
    if !replaced.is_empty() {
        let text = format!(
            "the identity has keys from a rotation that these copies lack, so the restored chain \
             uses the keys that were replaced; rotate them again: {}",
            replaced.join(", ")
        );
        note(notify, text);
    }
    Ok(identity.settle(keys.config())?)
}

/// Copies each block from the first source that has it intact. Returns the hash of the last block,
/// and the config blocks.
///
/// A config block is sealed together with the next block, which completes the change. So a chain
/// never ends with one, and it is copied only once that next block has been found.
fn copy_blocks(
    plan: &Plan,
    identity: &ChainIdentity,
    sources: &[Source],
    writer: &mut Writer,
    notify: Notify,
) -> anyhow::Result<(String, ConfigPath)> {
    let genesis = Genesis::new(identity.genesis())?;
    for source in sources {
        ensure!(
            source
                .block(BlockNumber::GENESIS)
                .map_or(true, |block| block.header == identity.genesis().header),
            "{} holds another chain: its block 0 differs from the identity's",
            source.path.display()
        );
    }
    let (mut checker, mut head) = (Checker::new(Some(&genesis)), identity.genesis().clone());
    checker.check(&head)?;
    writer.add_block(&head)?;
    let height = sources.iter().map(Source::claimed_height).max();
    let height = height.context("there is no copy of the chain to restore it from")?;
    let mut config_block = None;
    for number in (1..).map(BlockNumber) {
        if !number.is_within(height) && config_block.is_none() {
            break;
        }
        let (mut chosen, mut fault) = (None::<(&Source, Block)>, anyhow!("it is missing"));
        for source in sources.iter().filter(|it| number.is_within(it.claimed_height())) {
            let place = || source.path.display().to_string();
            match (source.block(number), &chosen) {
                (Ok(block), Some((first, ours))) => ensure!(
                    block.header == ours.header,
                    "{} and {} differ at block {number}: the chain has forked, or one was altered; \
                     leave out the one that should not count",
                    first.path.display(),
                    place()
                ),
                (Ok(block), None) => match checker.check(&block) {
                    Ok(()) => chosen = Some((source, block)),
                    Err(finding) => fault = anyhow!(finding).context(place()),
                },
                (Err(error), _) if is_outage(&error) => return Err(error),
                (Err(error), _) => fault = error.context(place()),
            }
        }
        let Some((_, block)) = chosen else {
            let lack = format!("no copy has block {number} intact ({fault:#})");
            ensure!(
                plan.allow_fork,
                "{lack}; add one that has, or give --allow-fork to end before it"
            );
            let end = match config_block {
                Some(_) => "the config change that it completes",
                None => "it",
            };
            note(notify, format!("{lack}, so the chain ends before {end}"));
            break;
        };
        config_block.take().map_or(Ok(()), |config| writer.add_block(&config))?;
        if checker.path()?.latest().number() == number {
            config_block = Some(block);
            continue;
        }
        writer.add_block(&block)?;
        head = block;
        notify(Notice::Progress {
            stage: "restoring",
            done: number.blocks_before(),
            total: Some(height),
        });
    }
    Ok((hash(&head), checker.path()?.through(block::number(&head))))
}

impl Source {
    /// Opens a copy, or returns `None` if `path` holds none. `path` may be a backup, an archive, a data
    /// directory, the chain's directory in one, a sidecar's ledger, or the volume that holds that
    /// ledger.
    fn open(path: &Path, name: &str, notify: Notify) -> anyhow::Result<Option<Self>> {
        let path = &*current(path);
        let found = match Reader::find_archive(path, name)? {
            Some(archive) => Some((path.to_owned(), archive)),
            // An empty prefix is more likely a mistyped URL than a chain without blocks.
            None if is_url(path) => bail!("{} holds no archive of {name:?}", path.display()),
            None => {
                fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
                let mut paths = [current(&path.join(name)), path.into()].into_iter();
                let path = paths.find(|it| it.join("blocks").is_dir());
                path.map(|path| Reader::open(&path).map(|reader| (path, reader))).transpose()?
            }
        };
        let (path, files) = match found {
            Some((path, reader)) => {
                for damage in &reader.damage {
                    note(notify, selvage_telemetry::Causes(damage).to_string());
                }
                (path, Files::Chain(Box::new(reader)))
            }
            None => match LedgerReader::open(path)
                .transpose()
                .or_else(|| LedgerReader::open(&path.join("ledger")).transpose())
            {
                Some(ledger) => (path.into(), Files::Sidecar(ledger?)),
                None => return Ok(None),
            },
        };
        let source = Self { path, files };
        note(notify, format!("{} has {} blocks", source.path.display(), source.claimed_height()));
        Ok(Some(source))
    }

    fn reader(&self) -> Option<&Reader> {
        let Files::Chain(reader) = &self.files else { return None };
        Some(reader)
    }

    /// Returns the height that the chain had according to this copy, including blocks that the copy
    /// has lost.
    fn claimed_height(&self) -> u64 {
        match &self.files {
            Files::Sidecar(ledger) => ledger.height(),
            Files::Chain(reader) => {
                let stated = reader.state.as_ref().and_then(|state| state.extent);
                let found = reader.extent().blocks + u64::from(reader.has_damaged_blocks);
                found.max(stated.map_or(0, |extent| extent.blocks))
            }
        }
    }

    /// Reads a block as its orderer stored it, without the statuses that a sidecar adds.
    fn block(&self, number: BlockNumber) -> anyhow::Result<Block> {
        let mut block = match &self.files {
            Files::Chain(reader) => reader.block(number)?.context("it is missing or damaged")?,
            Files::Sidecar(ledger) => ledger.read(number)?,
        };
        block::set_statuses(&mut block, Bytes::new());
        Ok(block)
    }
}

/// Returns whether a bucket has failed to answer. What it holds is not lost then, so the restore must
/// not go on without it.
fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(selvage_ordering::Error::Archive(it)) if !it.is_damage())
}

/// Returns `path`, or its new name if an earlier restore set it aside and nothing has replaced it.
/// That restore may have been killed before it finished, and the copy may hold blocks that no other
/// has.
fn current(path: &Path) -> PathBuf {
    last_aside(path).filter(|_| !path.exists()).map_or(path.into(), |(_, aside)| aside)
}

/// Returns the number and path of the most recent directory to which `path` was set aside.
fn last_aside(path: &Path) -> Option<(u64, PathBuf)> {
    let siblings = Path::new(".").join(path.parent()?).read_dir().ok()?;
    let siblings = siblings.flatten().map(|entry| path.with_file_name(entry.file_name()));
    let asides = siblings.filter(|sibling| sibling.file_stem() == path.file_name());
    asides.filter_map(|aside| Some((aside_number(&aside)?, aside))).max()
}

fn aside_number(path: &Path) -> Option<u64> {
    path.extension()?.to_str()?.strip_prefix(ASIDE)?.parse().ok()
}

fn rename(from: &Path, to: &Path) -> anyhow::Result<()> {
    let rename = || {
        File::open(from)?.sync_all()?;
        fs::rename(from, to)?;
        File::open(to.join(".."))?.sync_all()
    };
    rename().with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))
}

fn note(notify: Notify, note: String) {
    notify(Notice::Note(note));
}
