//! Reads a file of example events, or an export, one event at a time.

use std::{fs::File, io::BufReader, path::Path, time::SystemTime};

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use selvage_rules::offline::Example;
use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};

/// The body of a bulk request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bulk<'a> {
    #[serde(borrow)]
    events: Vec<&'a RawValue>,
}

/// Calls `each` for every event in the file at `path`. The file is a sequence of JSON values, each
/// of which is an event, an array of events or a bulk request. `count` numbers the events that have
/// no id.
pub(super) fn for_each(
    path: &Path,
    chain: &str,
    count: &mut u64,
    each: &mut impl FnMut(Example) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (file, before) = (File::open(path)?, *count);
    ensure!(
        file.metadata()?.is_file(),
        "the events are read twice, so they must be in a plain file"
    );
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    for value in Deserializer::from_reader(BufReader::new(text)).into_iter::<Box<RawValue>>() {
        let value = value.context("it is not JSON or JSON Lines")?;
        let bulk = || serde_json::from_str(value.get()).map(|Bulk { events }| events);
        let list = serde_json::from_str::<Vec<&RawValue>>(value.get()).or_else(|_| bulk());
        for event in list.unwrap_or_else(|_| vec![&*value]) {
            *count += 1;
            let example = Example::parse(event.get(), chain, &format!("#{count}"), now);
            let result = example.map_err(Into::into).and_then(&mut *each);
            result.with_context(|| format!("event {}", *count - before))?;
        }
    }
    ensure!(*count > before, "it holds no event");
    Ok(())
}
