//! Compiles the C libraries that tests preload into child processes.

use std::{fs, path::Path, process::Command};

/// Compiles `source` into a shared library at `library`.
pub(crate) fn compile(source: &str, library: &Path) {
    let file = library.with_extension("c");
    fs::write(&file, source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).args([library, &file]);
    let compiled = compiler.output().expect("this test needs a C compiler named cc");
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
}
