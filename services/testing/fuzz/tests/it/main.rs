//! Replays each parser's seeds and corpus on the ordinary test build.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

use std::{collections::BTreeSet, fs, panic, path::Path, process::Command};

use selvage_fuzz::{PARSERS, Parser};

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus");

/// Returns the name and the content of each input in a parser's corpus.
fn corpus(parser: &str) -> Vec<(String, Vec<u8>)> {
    let directory = tempfile::tempdir().unwrap();
    let compressed = fs::File::open(format!("{CORPUS}/{parser}.tar.zst")).unwrap();
    let archive = tempfile::NamedTempFile::new().unwrap();
    zstd::stream::copy_decode(compressed, archive.as_file()).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(archive.path()).arg("-C").arg(directory.path());
    assert!(tar.status().unwrap().success());
    let paths = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (file_name(&path), fs::read(path).unwrap())).collect()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().into()
}

#[test]
fn each_parser_has_its_properties_for_its_seeds_and_its_corpus() {
    for Parser { name, seeds, check } in PARSERS {
        let accepts = |label: &str, input: &[u8]| {
            let outcome = panic::catch_unwind(|| check(input));
            outcome.unwrap_or_else(|_| panic!("{name} fails on the input {label}"))
        };
        let seeds = seeds().into_iter().zip(0..);
        let accepted = seeds.filter(|(seed, number)| accepts(&format!("seed {number}"), seed));
        assert!(accepted.count() > 0, "{name} accepts none of its seeds");
        let refused = corpus(name).into_iter().filter(|(label, input)| !accepts(label, input));
        assert!(refused.count() > 0, "{name} refuses nothing in its corpus");
    }
}

#[test]
fn script_fuzzes_every_parser() {
    let table = include_str!("../../sources.txt").lines().filter(|line| !line.starts_with('#'));
    let listed = BTreeSet::from_iter(table.filter_map(|line| line.split(' ').next()));
    assert_eq!(listed, BTreeSet::from(PARSERS.map(|parser| parser.name)));
}
