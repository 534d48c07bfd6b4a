//! Lays out the drawing of an entity's lineage, in pixels.
//!
//! What the entity was made from is to its left, and what was made from it is to its right. Each
//! column holds the entities at one distance. An entity in a cycle can therefore be on both sides.

use std::collections::{BTreeMap, HashMap};

use selvage_api::{Direction, LineagePage};

use crate::{
    event::Event,
    format::{FULL_CHARS, NAME_CHARS, visible},
    links::Links,
};

pub(crate) const NODE_WIDTH: i64 = 164;
pub(crate) const NODE_HEIGHT: i64 = 44;
const COLUMN_WIDTH: i64 = NODE_WIDTH + 56;
const ROW_HEIGHT: i64 = NODE_HEIGHT + 10;
/// How far a link within one column bulges. The drawing has a margin of this width.
const BULGE: i64 = 28;
/// The most characters in a node's line.
const LABEL_CHARS: usize = 19;

/// The links in one direction, with the little that the drawing needs of each entity.
pub(crate) struct Side {
    page: LineagePage,
    /// The type of each entity's last event.
    kinds: Vec<Option<String>>,
}

pub(crate) struct Drawing {
    pub width: i64,
    pub height: i64,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// Whether the lineage has more links than are drawn.
    pub is_partial: bool,
}

pub(crate) struct Node {
    pub x: i64,
    pub y: i64,
    pub name: String,
    pub label: String,
    pub note: String,
    /// It is `None` for the entity whose lineage this is.
    pub url: Option<String>,
}

pub(crate) struct Edge {
    /// The commands of an SVG path.
    pub path: String,
    pub from: String,
    pub to: String,
    pub kind: String,
    pub event_url: String,
}

impl Side {
    /// Keeps what the drawing needs of `page`, and frees the entities' events and details.
    pub(crate) fn new(mut page: LineagePage) -> Self {
        let kinds = page.entities.iter_mut().map(|entity| {
            (entity.details, entity.types) = (None, None);
            Event::parse(&entity.last.take()?).text("event_type").map(String::from)
        });
        Self { kinds: kinds.collect(), page }
    }

    /// Returns the column of the entities at `depth`. The entity at the start is in column 0.
    fn column(&self, depth: u64) -> i64 {
        depth as i64 * if self.page.direction == Direction::Back { -1 } else { 1 }
    }
}

impl Drawing {
    /// Lays out the lineage of `start`. Returns `None` if it has no links.
    pub(crate) fn new(start: &str, sides: &[Side], links: &Links) -> Option<Self> {
        let mut rows = BTreeMap::from([(0, 1)]);
        for side in sides {
            for entity in &side.page.entities {
                *rows.entry(side.column(entity.depth)).or_default() += 1;
            }
        }
        let (leftmost, tallest) = (*rows.keys().next()?, *rows.values().max()?);
        let mut placed = HashMap::<i64, i64>::new();
        let mut place = |column: i64, id: &str, note: &str, url| {
            let row = placed.entry(column).and_modify(|row| *row += 1).or_default();
            Node {
                x: BULGE + (column - leftmost) * COLUMN_WIDTH,
                y: (tallest - rows[&column] + 2 * *row) * ROW_HEIGHT / 2 + 5,
                name: visible(id, FULL_CHARS),
                label: shortened(id),
                note: shortened(note),
                url,
            }
        };
        let (mut nodes, mut edges) = (vec![place(0, start, "This entity", None)], Vec::new());
        for side in sides {
            let mut indexes = HashMap::from([(start, 0)]);
            for (entity, kind) in side.page.entities.iter().zip(&side.kinds) {
                let (id, note) = (&*entity.entity_id, kind.as_deref().unwrap_or("No events"));
                indexes.insert(id, nodes.len());
                nodes.push(place(side.column(entity.depth), id, note, Some(links.entity(id))));
            }
            for link in &side.page.links {
                let (from, to) = (indexes.get(&*link.from)?, indexes.get(&*link.to)?);
                edges.push(Edge {
                    path: path(&nodes[*from], &nodes[*to]),
                    from: visible(&link.from, NAME_CHARS),
                    to: visible(&link.to, NAME_CHARS),
                    kind: visible(&link.event_type, NAME_CHARS),
                    event_url: links.event(&link.event_id),
                });
            }
        }
        (!edges.is_empty()).then(|| Self {
            width: (rows.len() as i64 - 1) * COLUMN_WIDTH + NODE_WIDTH + 2 * BULGE,
            height: tallest * ROW_HEIGHT,
            nodes,
            edges,
            is_partial: sides.iter().any(|it| it.page.has_deeper || it.page.next_cursor.is_some()),
        })
    }
}

/// Returns a curve between the sides of two nodes that face each other. Within one column, it
/// joins their right sides.
fn path(from: &Node, to: &Node) -> String {
    let [y1, y2] = [from, to].map(|node| node.y + NODE_HEIGHT / 2);
    let x1 = if to.x < from.x { from.x } else { from.x + NODE_WIDTH };
    let x2 = if to.x > from.x { to.x } else { to.x + NODE_WIDTH };
    let bend = if from.x == to.x { x1 + BULGE } else { (x1 + x2) / 2 };
    format!("M{x1} {y1}C{bend} {y1} {bend} {y2} {x2} {y2}")
}

/// Shortens `text` to fit a node. It keeps both ends, because ids often differ only in one of them.
fn shortened(text: &str) -> String {
    let chars = Vec::from_iter(text.chars());
    let kept = match chars.len() {
        ..=LABEL_CHARS => text.into(),
        count => {
            let (head, tail) = (&chars[..LABEL_CHARS / 2], &chars[count - LABEL_CHARS / 2..]);
            String::from_iter(head.iter().chain(&['…']).chain(tail))
        }
    };
    visible(&kept, LABEL_CHARS)
}
