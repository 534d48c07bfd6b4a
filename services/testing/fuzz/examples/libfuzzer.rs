//! Gives libFuzzer's inputs to the parser that `SELVAGE_FUZZ_PARSER` names. If `SELVAGE_FUZZ_SEEDS`
//! names a directory, it first writes the parser's seeds there.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use selvage_fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("SELVAGE_FUZZ_PARSER").unwrap_or_default();
    let parser = PARSERS.iter().find(|parser| parser.name == name);
    parser.expect("SELVAGE_FUZZ_PARSER should name a parser")
});

fn write_seeds() {
    let Some(directory) = env::var_os("SELVAGE_FUZZ_SEEDS") else { return };
    for (number, seed) in (PARSER.seeds)().iter().enumerate() {
        let path = Path::new(&directory).join(number.to_string());
        fs::write(path, seed).expect("SELVAGE_FUZZ_SEEDS should name a writable directory");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (PARSER.check)(input);
});
