//! Generates the crate from the `.proto` files with protox, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const DIRECTORIES: [&str; 3] = ["fabric", "fabricx", "selvage/v1"];

fn main() -> Result<(), Box<dyn Error>> {
    let mut files = Vec::new();
    for directory in DIRECTORIES {
        println!("cargo::rerun-if-changed={directory}");
        for entry in fs::read_dir(directory)? {
            files.push(entry?.path());
        }
    }
    files.sort();
    let mut descriptors = protox::compile(files, ["."])?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .bytes(".")
        // Sorted maps encode the same way every time, so a config's hash is reproducible.
        .btree_map(".")
        // Few envelopes have one, and all are moved about.
        .boxed(".selvage.v1.raft.Admitted.half")
        // Every dial goes through the client crate.
        .build_transport(false)
        .with_extended_rust_types(true)
        .include_file("packages.rs")
        .compile_fds_with_config(descriptors.clone(), config)?;

    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    Ok(())
}
