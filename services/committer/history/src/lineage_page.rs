//! Builds a page of a lineage: its links, and the present state of the entities that they reach.

use std::collections::VecDeque;

use axum::http::StatusCode;
use selvage_api::{Direction, LineageEntity, LineageLink, LineagePage};
use selvage_event::{View, limits::ENTITY_CHARS_MAX};
use selvage_serve::api::Error;

use crate::{
    answers::{self, Chain, Failure, PAGE_BYTES_MAX},
    lineage::{Link, PausedWalks, Start, WALK_BYTES_MAX, Walk},
    parameters::{self, Lineage},
    reader,
    record::Record,
    store, views,
};

/// Answers `request`. Every page covers the same blocks as the first, and its cursor counts links.
pub(crate) async fn page(
    mut chain: Chain<'_>,
    walks: &PausedWalks,
    request: Lineage,
) -> Result<LineagePage, Failure> {
    let Lineage { entity, direction, entity_prefixes, depth, limit, cursor } = request;
    if entity.chars().count() > ENTITY_CHARS_MAX {
        return Err(unknown(&chain, &entity));
    }
    if let Some(cursor) = cursor {
        chain.events = chain.check_cursor(cursor).await?;
        chain.height = cursor.block + 1;
    }
    let head = (reader::block(chain.snapshot, chain.height - 1).await?.hash, chain.events);
    let start = Start { entity: entity.clone(), direction, entity_prefixes, head };
    let mut walk = walks.take(start.clone());
    let first = cursor.map_or(0, |it| usize::try_from(it.sequence).unwrap_or(usize::MAX));
    if !walk.extend(chain.snapshot, first.saturating_add(limit + 1), depth).await? {
        let message = format!(
            "This lineage is over the limit of {} MiB, or about 500,000 entities. Ask for a smaller \
             depth, and continue from the entities at that depth",
            WALK_BYTES_MAX >> 20
        );
        return Err(parameters::invalid("depth", message).into());
    }
    if walk.links.is_empty() && !is_known(&chain, start).await? {
        return Err(unknown(&chain, &entity));
    }

    let rest = walk.links.get(first..).unwrap_or_default();
    let within_depth = rest.partition_point(|link| walk.depth(link) <= depth);
    let (links, entities) =
        show(&chain, &walk, &rest[..within_depth.min(limit)], direction).await?;
    let has_deeper = links.len() == within_depth && within_depth < rest.len();
    let mut next_cursor = None;
    if links.len() < within_depth {
        next_cursor = Some(chain.cursor(chain.height - 1, (first + links.len()) as u64).await?);
        walks.keep(walk);
    }
    let (entity_id, indexed_height) = (entity, chain.height);
    Ok(LineagePage {
        entity_id,
        direction,
        links,
        entities,
        next_cursor,
        has_deeper,
        indexed_height,
    })
}

/// Returns whether the entity at `start` has a committed event, or is the input of one.
async fn is_known(chain: &Chain<'_>, start: Start) -> Result<bool, store::Error> {
    if reader::states(chain.snapshot, &[&start.entity], chain.events).await?[0].is_some() {
        return Ok(true);
    }
    let mut forward = Walk::new(Start { direction: Direction::Forward, ..start });
    forward.extend(chain.snapshot, 1, 1).await?;
    Ok(!forward.links.is_empty())
}

fn unknown(chain: &Chain, id: &str) -> Failure {
    let message = format!("The entity '{id:.100}' has no committed event, and is no event's input");
    Error::new(StatusCode::NOT_FOUND, message).with("indexed_height", chain.height).into()
}

/// Shows `links`, and the entities that they are the first to reach, until the page is full.
async fn show(
    chain: &Chain<'_>,
    walk: &Walk,
    links: &[Link],
    direction: Direction,
) -> Result<(Vec<LineageLink>, Vec<LineageEntity>), store::Error> {
    let sequences = Vec::from_iter(links.iter().map(|link| link.sequence));
    let records = reader::records(chain.snapshot, sequences, false).await?;
    let (mut shown, mut entities, mut loaded, mut bytes) =
        (Vec::new(), Vec::new(), VecDeque::new(), 0);
    for (at, link) in links.iter().enumerate() {
        if bytes > PAGE_BYTES_MAX {
            break;
        }
        let [near, far] = [link.near, link.far].map(|end| walk.entities[end].0.to_string());
        let (depth, record) = (walk.depth(link), &records[&link.sequence]);
        if link.is_first {
            if loaded.is_empty() {
                loaded = load(chain, walk, &links[at..]).await?;
            }
            let (view, last) = loaded.pop_front().expect("each first link has an entity");
            let last = match last {
                Some(record) => Some(answers::raw_event(chain.snapshot, record).await?),
                None => None,
            };
            let (details, types) = answers::details_and_types(&view)?;
            bytes +=
                [&details, &last].into_iter().flatten().map(|it| it.get().len()).sum::<usize>();
            bytes += types.iter().flatten().map(|(name, _)| name.len()).sum::<usize>();
            let (entity_id, version) = (far.clone(), view.version);
            entities.push(LineageEntity { entity_id, depth, version, details, types, last });
        }
        let (from, to) = if direction == Direction::Forward { (near, far) } else { (far, near) };
        let (event_id, event_type) = (record.id().into(), record.event_type.clone());
        shown.push(LineageLink { from, to, event_id, event_type, depth });
    }
    Ok((shown, entities))
}

/// Reads the views and the last events of the next entities that `links` are the first to reach.
async fn load(
    chain: &Chain<'_>,
    walk: &Walk,
    links: &[Link],
) -> Result<VecDeque<(View, Option<Record>)>, store::Error> {
    let mut ids = Vec::new();
    ids.extend(links.iter().filter(|link| link.is_first).map(|link| &*walk.entities[link.far].0));
    ids.truncate(views::ENTITIES_MAX);
    let folded = views::read(chain.snapshot, &ids, chain.events).await?;
    let last = views::last_events(chain.snapshot, &ids, chain.events).await?;
    let sequences = Vec::from_iter(last.iter().flatten().copied());
    let mut records = reader::records(chain.snapshot, sequences, true).await?;
    let last = last.into_iter().map(|sequence| records.remove(&sequence?));
    Ok(folded.into_iter().map(|it| it.view).zip(last).collect())
}
