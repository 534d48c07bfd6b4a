//! Generates the crate from the `.proto` files with protox, so that a build needs no `protoc`.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

use prost::Message;
use protox::prost_reflect::prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic_prost_build::{Builder, Config, configure};

const DIRECTORIES: [&str; 3] = ["fabric", "fabricx", "selvage/v1"];
/// The `servicepb` messages that carry transactions, each with the field that holds them.
const PACKED: [(&str, &str); 3] =
    [("CoordinatorBatch", "txs"), ("VerifierBatch", "requests"), ("VcBatch", "transactions")];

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

    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Few envelopes have these fields, so the others should not carry their size.
    let boxed = configure()
        .boxed(".selvage.v1.raft.Admitted.half")
        .boxed(".selvage.v1.raft.Admitted.values")
        .boxed(".selvage.v1.raft.Admitted.write_limits")
        .boxed(".selvage.v1.raft.Admitted.prechecked");
    generate(boxed, descriptors.clone(), &out)?;

    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    generate_packed(descriptors, &out.join("packed"))?;
    Ok(())
}

fn generate(builder: Builder, descriptors: FileDescriptorSet, out: &Path) -> io::Result<()> {
    fs::create_dir_all(out)?;
    let mut config = Config::new();
    config.enable_type_names();
    builder
        .bytes(".")
        // Sorted maps encode the same way every time, so a config's hash is reproducible.
        .btree_map(".")
        // Clients connect through `selvage_net`, so they need no generated `connect` method.
        .build_transport(false)
        .with_extended_rust_types(true)
        .out_dir(out)
        .include_file("packages.rs")
        .compile_fds_with_config(descriptors, config)
}

/// Generates a second version of the [`PACKED`] messages and their services, in which each
/// transaction stays encoded as bytes.
fn generate_packed(mut descriptors: FileDescriptorSet, out: &Path) -> io::Result<()> {
    let mut builder = configure();
    let roots = descriptors.file.iter().filter_map(|file| file.package().split('.').next());
    for package in BTreeSet::from_iter(roots.filter(|it| !["google", "servicepb"].contains(it))) {
        builder = builder.extern_path(format!(".{package}"), format!("crate::{package}"));
    }
    let is_packed = |name: &str| PACKED.iter().any(|(message, _)| name.ends_with(message));
    for file in &mut descriptors.file {
        file.service.retain(|service| service.method.iter().any(|it| is_packed(it.input_type())));
        if file.package() != "servicepb" {
            continue;
        }
        for message in &mut file.message_type {
            let name = message.name().to_owned();
            match message.field.iter_mut().find(|field| PACKED.contains(&(&name, field.name()))) {
                Some(field) => field.set_type(Type::Bytes),
                None => {
                    let original = format!("crate::servicepb::{name}");
                    builder = builder.extern_path(format!(".servicepb.{name}"), original);
                }
            }
        }
    }
    generate(builder, descriptors, out)
}
