//! Exports the events of a backup or an archive, with no server and no private key.
//!
//! A copy holds no outcomes. They are a function of the chain, so it is committed again, which also
//! verifies every block. The events wait in a temporary file meanwhile, because each one must name
//! any later correction of it.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, BufWriter, Seek, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use selvage_client::rest::{FeedQuery, Wait};
use selvage_event::{Content, Event, erasable, json::Json};
use selvage_import::{
    Notice, Notify,
    export::{Format, Writer},
};
use selvage_ledger::{BlockNumber, Hash, Height, Status, block};
use selvage_ordering::is_chain_name;
use selvage_proof::Genesis;
use selvage_sidecar::Finished;

use crate::{
    audit::{Blocks, is_channel_of},
    backup,
    database_audit::replayer::Replayer,
};

/// The namespace of a chain's events, unless its copy names another.
const EVENTS: &str = "events";

/// Writes the events that `query` selects from the copy of the chain `name` at `location`, as an
/// export from its server would. Returns the number of events. If the copy is damaged, it writes the
/// events before the damage, and then fails.
pub async fn run(
    location: &Path,
    name: &str,
    query: &FeedQuery,
    format: &Format,
    out: &mut dyn Write,
    notify: Notify<'_>,
) -> anyhow::Result<u64> {
    ensure!(is_chain_name(name), selvage_ordering::Error::Name(name.into()));
    let mut reader = backup::open(location, name)?;
    let damage = reader.damage.pop();
    let genesis = Genesis::new(&reader.block(BlockNumber::GENESIS)?.context("it has no blocks")?)?;
    // A backup's directory does not say which chain it holds, but its block 0 does.
    let chain = if is_channel_of(genesis.channel_id(), name) { name } else { genesis.channel_id() };
    let namespace = reader.state.as_ref().map(|state| state.namespace.clone());
    let namespace = namespace.filter(|it| !it.is_empty()).unwrap_or(EVENTS.into());

    let scratch = tempfile::Builder::new().prefix("selvage-export-").tempdir();
    let scratch = scratch.context("cannot create a temporary directory; set TMPDIR")?;
    let mut waiting = BufWriter::new(tempfile::tempfile_in(scratch.path())?);
    let (mut corrections, height) = (HashMap::new(), reader.extent().blocks);
    let mut value_reader = reader.value_reader()?;
    let take = async |finished: Finished| {
        let values = value_reader.values(finished.number().0)?;
        let mut find = |digest: &Hash| anyhow::Ok(values.get(&digest[..]).cloned());
        for ((at, status), entry) in finished.statuses().zip(block::entries(finished.block())) {
            for mut event in Content::read(entry, &namespace).into_events() {
                if let Some(it) = event.correction.as_ref().filter(|_| status == Status::COMMITTED)
                {
                    corrections.entry(it.corrects.clone()).or_insert_with(|| event.id.clone());
                }
                if is_selected(query, at, &event) {
                    event.json = erasable::reveal(&event.json, &mut find)?;
                    let line = (&event.id, annotate(&event, chain, at, outcome(query, status))?);
                    writeln!(waiting, "{}", serde_json::to_string(&line)?)?;
                }
            }
        }
        let done = finished.number().blocks_through();
        notify(Notice::Progress { stage: "replaying", done, total: Some(height) });
        Ok(())
    };
    let mut replayer = Replayer::start(&scratch.path().join("state")).await?;
    let replayed = replayer.advance(Blocks::of(reader, BlockNumber::GENESIS), height, take).await;
    let replayed = replayed.and(replayer.stop().await);

    let mut waiting = waiting.into_inner().context("cannot write a temporary file")?;
    waiting.rewind()?;
    let (mut writer, mut count) = (Writer::new(format, out)?, 0);
    for line in BufReader::new(waiting).lines() {
        let (id, mut event): (String, String) = serde_json::from_str(&line?)?;
        if let Some(correction) = corrections.get(&id) {
            event += &format!(r#","corrected_by":{}"#, serde_json::to_string(correction)?);
        }
        writer.write(event + "}")?;
        count += 1;
    }
    writer.finish()?;
    let whole = replayed.and(damage.map_or(Ok(count), |damage| Err(damage.into())));
    whole.with_context(|| format!("the export ends after {count} events, and may lack later ones"))
}

fn is_selected(query: &FeedQuery, at: Height, event: &Event) -> bool {
    let has_type = |wanted: &String| {
        event.parse().is_ok_and(|it| it.get("event_type").and_then(Json::as_str) == Some(wanted))
    };
    query.from_block.is_none_or(|first| at.block.0 >= first)
        && query.entity_prefix.as_ref().is_none_or(|prefix| event.entity.starts_with(prefix))
        && query.event_type.as_ref().is_none_or(has_type)
}

fn outcome(query: &FeedQuery, status: Status) -> &'static str {
    match status {
        _ if query.wait == Some(Wait::Ordered) => "ordered",
        Status::COMMITTED => "committed",
        Status::MVCC_CONFLICT => "conflict",
        _ => "invalid",
    }
}

/// Returns the event's JSON with the fields that the feed adds, and without its closing brace.
fn annotate(event: &Event, chain: &str, at: Height, status: &str) -> anyhow::Result<String> {
    let members = str::from_utf8(&event.json).ok().and_then(|json| json.strip_suffix('}'));
    let members = members.with_context(|| format!("the event {:?} is not JSON", event.id))?;
    let (chain, Height { block, index }) = (serde_json::to_string(chain)?, at);
    Ok(format!(r#"{members},"chain":{chain},"block":{block},"index":{index},"status":"{status}""#))
}
