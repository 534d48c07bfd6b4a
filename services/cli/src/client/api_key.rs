//! The `selvage api-key` commands, which edit a server's file of API keys.

use std::{
    fs::{self, File},
    io::{self, Write},
    num::NonZeroU32,
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use selvage_config::Interval;
use selvage_serve::api::{
    Limits, Scope,
    key_file::{Key, KeyFile, KeyRateLimit, NewKey},
};
use serde::Serialize;

use crate::client::{
    exit::Exit,
    print::{self, OutputArgs},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add a new key to the file, and print it. The file gets only the key's hash
    #[command(after_help = "Examples:
  selvage api-key create admin --file keys.json --scope all
  selvage api-key create acme-erp --file keys.json --scope events,read --organisation acme \\
    --entity-prefix ACME- --event-id-prefix acme- --expires 90d

The file is created if it does not exist. A server that uses it accepts the key within a second.")]
    Create(Box<Create>),
    /// List the keys in the file, without their secrets
    #[command(after_help = "Example:\n  selvage api-key list --file keys.json")]
    List(FileArgs),
    /// Remove a key from the file
    #[command(after_help = "Examples:
  selvage api-key revoke acme-erp --file keys.json
  selvage api-key revoke 3fa85f64c0de --file keys.json")]
    Revoke {
        /// The key's id from `list`, or its name if no other key has that name, or the key itself
        #[arg(value_name = "KEY")]
        which: String,
        #[command(flatten)]
        args: FileArgs,
    },
}

#[derive(Args)]
pub(super) struct FileArgs {
    /// The key file, which the server's setting api-keys-path names
    #[arg(long, value_name = "FILE")]
    file: PathBuf,
    #[command(flatten)]
    style: OutputArgs,
}

#[derive(Args)]
pub(super) struct Create {
    /// The key's name, which its events get as submitted_by
    name: String,
    #[command(flatten)]
    args: FileArgs,
    /// What the key may do: events, read, chains, proofs, backup, admin or all. May be repeated
    #[arg(long = "scope", value_name = "SCOPE", required = true, value_delimiter = ',')]
    scopes: Vec<Scope>,
    /// The party that the key belongs to
    #[arg(long, value_name = "NAME", alias = "organization")]
    organisation: Option<String>,
    /// Limit the key to this chain. May be repeated [default: every chain]
    #[arg(long = "chain", value_name = "NAME", value_delimiter = ',')]
    chains: Option<Vec<String>>,
    /// Let the key read and write only the entities that start with this. May be repeated
    #[arg(long = "entity-prefix", value_name = "PREFIX")]
    entity_prefixes: Option<Vec<String>>,
    /// Let the key write only events of this type. May be repeated
    #[arg(long = "event-type", value_name = "TYPE")]
    event_types: Option<Vec<String>>,
    /// Let the key give its events only ids that start with this. May be repeated
    #[arg(long = "event-id-prefix", value_name = "PREFIX")]
    event_id_prefixes: Option<Vec<String>>,
    /// Let the key write to this chain in cross-chain transactions, or with * to any. May be
    /// repeated [default: none, except for the scope all]
    #[arg(long = "peer", value_name = "NAME", value_delimiter = ',')]
    peers: Option<Vec<String>>,
    /// When the key expires: after a time such as 90d, at an RFC 3339 time, or at the start of a
    /// date in UTC [default: never]
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<Timestamp>,
    /// The most requests a second [default: the server's api-key-rate-limit]
    #[arg(long, value_name = "N")]
    rate_limit: Option<NonZeroU32>,
}

/// What is shown of a key.
#[derive(Serialize)]
struct Shown<'a> {
    /// The key itself, when it has just been created.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    id: String,
    user_id: &'a str,
    organisation: Option<&'a str>,
    permissions: &'a [Scope],
    #[serde(flatten)]
    limits: &'a Limits,
    requests_per_second: Option<u32>,
    expires_at: Option<String>,
    hashed: bool,
}

impl Command {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Create(create) => create.run()?,
            Self::List(args) => list(&args)?,
            Self::Revoke { which, args } => {
                let key = edit(&args.file, false, |file| Ok(file.remove(find(file, &which)?)))?;
                let line = format!("Revoked the key {} of {}", key.id(), key.caller.name);
                args.style.show(&Shown::of(&key), [[line]])?;
            }
        }
        Ok(Exit::Success)
    }
}

impl Create {
    fn run(self) -> anyhow::Result<()> {
        let Self { chains, entity_prefixes, event_types, event_id_prefixes, peers, args, .. } =
            self;
        let entry = NewKey {
            user_id: self.name,
            organisation: self.organisation,
            permissions: self.scopes,
            limits: Limits { chains, entity_prefixes, event_types, event_id_prefixes, peers },
            rate_limit: (self.rate_limit)
                .map(|requests_per_second| KeyRateLimit { requests_per_second, burst: None }),
            expires_at: self.expires.map(|time| format!("{time:.0}")),
            created_at: format!("{:.0}", Timestamp::now()),
        };
        let (key, id, shown) = edit(&args.file, true, |file| {
            let (key, added) = file.add(rand::random(), &entry)?;
            let shown =
                serde_json::value::to_raw_value(&Shown { key: Some(&key), ..Shown::of(added) })?;
            Ok((key, added.id(), shown))
        })?;
        eprintln!("Added the key {id} to {}. It cannot be shown again.", args.file.display());
        args.style.show(&shown, [[key]])
    }
}

impl<'a> Shown<'a> {
    fn of(key: &'a Key) -> Self {
        let caller = &key.caller;
        let time = |time: SystemTime| Some(Timestamp::try_from(time).ok()?.to_string());
        Self {
            key: None,
            id: key.id(),
            user_id: &caller.name,
            organisation: caller.organisation.as_deref(),
            permissions: caller.grants.scopes(),
            limits: caller.grants.limits(),
            requests_per_second: caller.rate_limit.as_ref().map(|it| it.requests_per_second),
            expires_at: caller.expires_at.and_then(time),
            hashed: key.is_hashed,
        }
    }

    fn row(self) -> [String; 7] {
        let limits = serde_json::json!(self.limits);
        let limits = limits.as_object().into_iter().flatten();
        let limits = Vec::from_iter(limits.map(|(name, list)| format!("{name}={list}")));
        [
            self.id,
            self.user_id.into(),
            self.organisation.unwrap_or("-").into(),
            Vec::from_iter(self.permissions.iter().map(Scope::to_string)).join(","),
            self.expires_at.unwrap_or("never".into()),
            if self.hashed { "hash" } else { "clear" }.into(),
            if limits.is_empty() { "-".into() } else { limits.join(" ") },
        ]
    }
}

fn list(args: &FileArgs) -> anyhow::Result<()> {
    let file = read(&args.file)?;
    let mut keys = file.keys().iter().map(Shown::of);
    if args.style.json {
        return keys.try_for_each(|key| print::json(&key));
    }
    let header = ["ID", "NAME", "ORGANISATION", "SCOPES", "EXPIRES", "STORED", "LIMITS"];
    print::table(Some(header), keys.map(Shown::row))
}

/// Returns the position of the only key that `which` names. An error does not repeat `which`,
/// because it may be a key.
fn find(file: &KeyFile, which: &str) -> anyhow::Result<usize> {
    let is_named = |key: &Key| {
        key.id().eq_ignore_ascii_case(which) || key.caller.name == which || key.is_for(which)
    };
    let found = Vec::from_iter(file.keys().iter().enumerate().filter(|it| is_named(it.1)));
    match found[..] {
        [(index, _)] => Ok(index),
        [] => bail!("the file has no such key; `selvage api-key list` shows the ids and names"),
        _ => {
            let ids = Vec::from_iter(found.iter().map(|it| it.1.id())).join(", ");
            bail!("several keys have this name, so give one of their ids: {ids}")
        }
    }
}

fn expiry(text: &str) -> anyhow::Result<Timestamp> {
    let now = Timestamp::now();
    let after = || now.checked_add(text.parse::<Interval>().ok()?.0).ok();
    let on_date = || {
        let date = Date::strptime("%Y-%m-%d", text).ok()?;
        Some(date.to_zoned(TimeZone::UTC).ok()?.timestamp())
    };
    let time = text.parse::<Timestamp>().ok().or_else(on_date).or_else(after);
    let time = time.context("expected a time such as 90d, 2030-01-01 or 2030-01-01T12:00:00Z")?;
    ensure!(time > now, "that time has passed");
    Ok(time)
}

fn read(path: &Path) -> anyhow::Result<KeyFile> {
    let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    KeyFile::parse(&content).with_context(|| format!("{} is not a valid key file", path.display()))
}

/// Applies `change` to the key file, and replaces the file in one step, so that a server never
/// reads half of it. With `may_be_new`, a missing or empty file counts as one without keys.
fn edit<T>(
    path: &Path,
    may_be_new: bool,
    change: impl FnOnce(&mut KeyFile) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let unwritable = || format!("cannot write {}", path.display());
    // If the path is a symbolic link, its target is replaced.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = target.parent().with_context(unwritable)?;
    // Without this lock, a concurrent command could write a revoked key back.
    let lock =
        File::open(directory).and_then(|it| it.lock().map(|()| it)).with_context(unwritable)?;
    let old = fs::metadata(&target);
    let is_new = match &old {
        Ok(old) => old.is_file() && old.len() == 0,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    let mut file = if is_new && may_be_new { KeyFile::default() } else { read(path)? };
    let result = change(&mut file)?;
    let replace = || {
        let mut new = tempfile::NamedTempFile::new_in(directory)?;
        new.write_all(file.to_text().as_bytes())?;
        // A server that could no longer read the file would keep its old keys.
        if let Ok(old) = &old {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
            new.as_file().set_permissions(old.permissions())?;
        }
        new.as_file().sync_all()?;
        new.persist(&target)?;
        lock.sync_all()
    };
    replace().with_context(unwritable).map(|()| result)
}
