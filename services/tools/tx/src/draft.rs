//! A transaction's read-write set as the user gives it, before missing versions are looked up.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use selvage_ledger::{KEY_BYTES_MAX, namespace};
use selvage_proto::applicationpb::{Read, ReadWrite, Tx, TxNamespace, Write};
use serde::{Deserialize, Deserializer};

use crate::file::read_text;

/// What a transaction reads and writes, by namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft(pub(crate) BTreeMap<String, Part>);

/// The version of a key that a transaction depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedVersion {
    /// The version that the key has when the transaction is prepared.
    Current,
    /// The key must not exist.
    Absent,
    /// The key must be at this version.
    Exactly(u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Part {
    reads: Vec<(Bytes, ExpectedVersion)>,
    read_writes: Vec<(Bytes, ExpectedVersion, Bytes)>,
    blind_writes: Vec<(Bytes, Bytes)>,
}

impl Draft {
    /// Reads a YAML or JSON file, or standard input if `path` is `-`.
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let options = serde_saphyr::options! { with_snippet: false };
        let file: Option<BTreeMap<String, Lists>> =
            serde_saphyr::from_str_with_options(text, options)?;
        let mut draft = Self::default();
        for (id, lists) in file.unwrap_or_default() {
            let part = lists.into_part().with_context(|| format!("in the namespace {id:?}"))?;
            draft.0.insert(id, part);
        }
        Ok(draft)
    }

    /// Adds a read, so that the transaction commits only if the key is at `version`.
    pub fn read(&mut self, namespace: &str, key: impl Into<Bytes>, version: ExpectedVersion) {
        self.part(namespace).reads.push((key.into(), version));
    }

    /// Adds a write that commits only if the key is at `version`.
    pub fn write(
        &mut self,
        namespace: &str,
        key: impl Into<Bytes>,
        version: ExpectedVersion,
        value: impl Into<Bytes>,
    ) {
        self.part(namespace).read_writes.push((key.into(), version, value.into()));
    }

    /// Adds a blind write, which does not depend on the key's version.
    pub fn overwrite(&mut self, namespace: &str, key: impl Into<Bytes>, value: impl Into<Bytes>) {
        self.part(namespace).blind_writes.push((key.into(), value.into()));
    }

    /// Returns whether `tx` matches this draft. Any version matches where the draft does not
    /// specify one.
    pub(crate) fn describes(&self, tx: &Tx) -> bool {
        let is_described = |found: &TxNamespace| {
            let reads = found.reads_only.iter().map(|it| (&it.key, it.version));
            let reads = reads.chain(found.read_writes.iter().map(|it| (&it.key, it.version)));
            let versions =
                reads.filter_map(|(key, version)| Some((key.clone(), version?))).collect();
            self.0.get(&found.ns_id).is_some_and(|part| {
                let expected =
                    part.clone().complete(found.ns_id.clone(), found.ns_version, &versions);
                by_key(expected) == by_key(found.clone())
            })
        };
        tx.namespaces.len() == self.0.len() && tx.namespaces.iter().all(is_described)
    }

    fn part(&mut self, namespace: &str) -> &mut Part {
        self.0.entry(namespace.into()).or_default()
    }

    /// Checks that the draft is well formed, to give a clear message where a Committer would give
    /// only a status code.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.0.is_empty(), "the transaction writes nothing");
        for (id, part) in &self.0 {
            check_id(id)?;
            part.check().with_context(|| format!("in the namespace {id}"))?;
        }
        Ok(())
    }
}

/// Sorts a namespace's reads and writes by key, so that their order does not affect a comparison.
fn by_key(mut namespace: TxNamespace) -> TxNamespace {
    namespace.reads_only.sort_by_key(|it| it.key.clone());
    namespace.read_writes.sort_by_key(|it| it.key.clone());
    namespace.blind_writes.sort_by_key(|it| it.key.clone());
    namespace
}

pub(crate) fn check_id(id: &str) -> anyhow::Result<()> {
    ensure!(
        namespace::is_valid_id(id),
        "{id:?} is not a namespace id: 1 to {} characters of a-z, 0-9 and _",
        namespace::ID_BYTES_MAX
    );
    Ok(())
}

impl Part {
    /// Returns the keys whose versions must be looked up.
    pub(crate) fn unversioned_keys(&self) -> Vec<Bytes> {
        let open = self.read_keys().filter(|(_, version)| *version == ExpectedVersion::Current);
        open.map(|(key, _)| key.clone()).collect()
    }

    /// Returns each key that is written, with its value.
    pub(crate) fn writes(&self) -> BTreeMap<Bytes, Bytes> {
        let rewrites = self.read_writes.iter().map(|(key, _, value)| (key.clone(), value.clone()));
        rewrites.chain(self.blind_writes.iter().cloned()).collect()
    }

    /// Builds the namespace's part of the transaction. `current` holds the version of each of the
    /// [`Part::unversioned_keys`] that exists.
    pub(crate) fn complete(
        self,
        ns_id: String,
        ns_version: u64,
        current: &BTreeMap<Bytes, u64>,
    ) -> TxNamespace {
        let number = |key: &Bytes, version| match version {
            ExpectedVersion::Current => current.get(key).copied(),
            ExpectedVersion::Absent => None,
            ExpectedVersion::Exactly(number) => Some(number),
        };
        let read = |(key, version)| Read { version: number(&key, version), key };
        let rewrite =
            |(key, version, value)| ReadWrite { version: number(&key, version), key, value };
        let overwrite = |(key, value)| Write { key, value };
        TxNamespace {
            ns_id,
            ns_version,
            reads_only: self.reads.into_iter().map(read).collect(),
            read_writes: self.read_writes.into_iter().map(rewrite).collect(),
            blind_writes: self.blind_writes.into_iter().map(overwrite).collect(),
        }
    }

    fn read_keys(&self) -> impl Iterator<Item = (&Bytes, ExpectedVersion)> {
        let reads = self.reads.iter().map(|(key, version)| (key, *version));
        reads.chain(self.read_writes.iter().map(|(key, version, _)| (key, *version)))
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.read_writes.len() + self.blind_writes.len() > 0,
            "nothing is written, but a transaction must write a key in each of its namespaces"
        );
        let mut seen = HashSet::new();
        let blind = self.blind_writes.iter().map(|(key, _)| key);
        for key in self.read_keys().map(|(key, _)| key).chain(blind) {
            let shown = || String::from_utf8_lossy(key).chars().take(64).collect::<String>();
            ensure!(!key.is_empty(), "a key is empty");
            ensure!(
                key.len() <= KEY_BYTES_MAX,
                "the key {:?} is over {KEY_BYTES_MAX} bytes",
                shown()
            );
            ensure!(seen.insert(key), "the key {:?} is named twice", shown());
        }
        Ok(())
    }
}

/// One namespace of a read-write set file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Lists {
    reads: Option<Vec<Item>>,
    #[serde(alias = "read_writes")]
    read_writes: Option<Vec<Item>>,
    #[serde(alias = "blind_writes")]
    blind_writes: Option<Vec<Item>>,
}

/// One read or write in a file. Every field is text, so that `007` and `1.50` are stored exactly as
/// typed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Item {
    key: Option<String>,
    #[serde(alias = "key_hex")]
    key_hex: Option<String>,
    value: Option<String>,
    #[serde(alias = "value_hex")]
    value_hex: Option<String>,
    #[serde(default, deserialize_with = "given")]
    version: Option<String>,
}

/// Deserializes a null version as the text `null`, which is later rejected. A null could mean
/// `absent`, as in Fabric-X, or be a number that a script failed to fill in. So it must not count
/// as omitted, which would accept any version.
fn given<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(Some(Option::<String>::deserialize(field)?.unwrap_or_else(|| "null".into())))
}

impl Lists {
    fn into_part(self) -> anyhow::Result<Part> {
        Ok(Part {
            reads: each("reads", self.reads, |item| {
                ensure!(item.value.is_none() && item.value_hex.is_none(), "a read has no value");
                Ok((item.key()?, item.version()?))
            })?,
            read_writes: each("read-writes", self.read_writes, |item| {
                Ok((item.key()?, item.version()?, item.value()?))
            })?,
            blind_writes: each("blind-writes", self.blind_writes, |item| {
                ensure!(item.version.is_none(), "a blind write has no version");
                Ok((item.key()?, item.value()?))
            })?,
        })
    }
}

fn each<T>(
    list: &str,
    items: Option<Vec<Item>>,
    read: fn(Item) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let numbered = (1..).zip(items.unwrap_or_default());
    numbered.map(|(n, item)| read(item).with_context(|| format!("item {n} of {list}"))).collect()
}

impl Item {
    fn key(&self) -> anyhow::Result<Bytes> {
        bytes("key", &self.key, &self.key_hex)
    }

    fn value(&self) -> anyhow::Result<Bytes> {
        bytes("value", &self.value, &self.value_hex)
    }

    fn version(&self) -> anyhow::Result<ExpectedVersion> {
        match self.version.as_deref().map(str::trim) {
            None => Ok(ExpectedVersion::Current),
            Some(word) if word.eq_ignore_ascii_case("absent") => Ok(ExpectedVersion::Absent),
            Some(text) => (text.parse().map(ExpectedVersion::Exactly).ok())
                .with_context(|| format!("the version {text:?} is neither a number nor `absent`")),
        }
    }
}

fn bytes(name: &str, text: &Option<String>, hex: &Option<String>) -> anyhow::Result<Bytes> {
    match (text, hex) {
        (Some(text), None) => Ok(text.clone().into()),
        (None, Some(hex)) => {
            Ok(hex::decode(hex.trim()).with_context(|| format!("{name}-hex is not hex"))?.into())
        }
        (None, None) => bail!("it needs {name} or {name}-hex; put null or empty text in quotes"),
        (Some(_), Some(_)) => bail!("it has both {name} and {name}-hex"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_and_json_give_the_same_draft_and_text_keeps_its_form() {
        let mut expected = Draft::default();
        expected.read("0", "007", ExpectedVersion::Current);
        expected.write("0", "no", ExpectedVersion::Absent, "1.50");
        expected.write("0", &b"\0\x10"[..], ExpectedVersion::Exactly(3), "");
        expected.overwrite("0", "true", &b"\xff"[..]);
        for text in [
            "0:\r\n  reads: [{key: 007}]\r\n  read-writes:\r\n  - {key: no, value: 1.50, version: Absent}\r\n  \
             - {key-hex: 0010, value: '', version: 3}\r\n  blind-writes: [{key: true, value-hex: FF}]",
            r#"{"0": {"reads": [{"key": "007"}], "blind_writes": [{"key": "true", "value_hex": "ff"}],
                "read_writes": [{"key": "no", "value": "1.50", "version": "absent"},
                                {"key_hex": "0010", "value": "", "version": 3}]}}"#,
        ] {
            assert_eq!(Draft::parse(text).unwrap(), expected);
        }
    }

    #[test]
    fn bad_draft_names_its_fault() {
        let long = format!("a: {{blind-writes: [{{key: {}, value: v}}]}}", "k".repeat(2601));
        for (text, fault) in [
            ("", "writes nothing"),
            ("A: {}", "\"A\" is not a namespace id"),
            ("a: {reads: [{key: k}]}", "nothing is written"),
            ("a: {writes: []}", "unknown field `writes`"),
            ("a: {reads: [{key: k, value: v}]}", "item 1 of reads: a read has no value"),
            ("a: {read-writes: [{key: k, value: null}]}", "needs value or value-hex"),
            ("a: {read-writes: [{key: k, value: v, version: -1}]}", "neither a number"),
            ("a: {read-writes: [{key: k, value: v, version: null}]}", "neither a number"),
            ("a:\n  read-writes:\n  - key: k\n    version:\n    value: v", "neither a number"),
            ("a: {blind-writes: [{key-hex: 0g, value: v}]}", "key-hex is not hex"),
            ("a: {blind-writes: [{key: '', value: v}]}", "a key is empty"),
            ("a: {reads: [{key: k}], blind-writes: [{key: k, value: v}]}", "\"k\" is named twice"),
            (&long, "over 2600 bytes"),
        ] {
            let error = Draft::parse(text).and_then(|draft| draft.check()).unwrap_err();
            assert!(format!("{error:#}").contains(fault), "{error:#}");
        }
    }
}
