//! Looks up the declarations of the `.proto` files at run time, for code that handles any message
//! or method.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use prost::Message;
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};

/// Returns whether the gRPC method at `path`, such as `/protos.Deliver/Deliver`, is a streaming
/// method.
pub fn is_streaming(path: &str) -> bool {
    SCHEMA.streaming.contains(path)
}

/// Returns the fields of the message with this full name, which starts with a dot.
pub(crate) fn fields(message: &str) -> Option<&'static [FieldDescriptorProto]> {
    SCHEMA.fields.get(message).map(Vec::as_slice)
}

#[derive(Default)]
struct Schema {
    fields: HashMap<String, Vec<FieldDescriptorProto>>,
    streaming: HashSet<String>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    let set = FileDescriptorSet::decode(&bytes[..]).expect("the build wrote these descriptors");
    let mut schema = Schema::default();
    for file in &set.file {
        schema.add_messages(&format!(".{}", file.package()), &file.message_type);
        for service in &file.service {
            let streams =
                service.method.iter().filter(|m| m.client_streaming() || m.server_streaming());
            let path = |name| format!("/{}.{}/{name}", file.package(), service.name());
            schema.streaming.extend(streams.map(|method| path(method.name())));
        }
    }
    schema
});

impl Schema {
    fn add_messages(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add_messages(&name, &message.nested_type);
            self.fields.insert(name, message.field.clone());
        }
    }
}
