//! Lays out the bar chart of events over time. Positions are percentages of the plot, so that the
//! chart fits any width without distorting its labels.

use std::cmp::Reverse;

use jiff::Timestamp;
use selvage_api::EventSummary;

use crate::{
    format::{NAME_CHARS, count, visible},
    links::Links,
};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// How many event types have a colour of their own. The others share one more colour.
const COLOURS: usize = 6;

/// The periods that the chart can show. The first is the default.
pub(crate) const PERIODS: [Period; 3] = [
    Period { name: "30d", label: "30 days", bars: 30, bar_seconds: DAY },
    Period { name: "7d", label: "7 days", bars: 7, bar_seconds: DAY },
    Period { name: "24h", label: "24 hours", bars: 24, bar_seconds: HOUR },
];

/// A period that ends with the current hour or day.
#[derive(Clone, Copy)]
pub(crate) struct Period {
    pub name: &'static str,
    pub label: &'static str,
    bars: i64,
    bar_seconds: i64,
}

pub(crate) struct Chart {
    pub total: u64,
    pub bars: Vec<Bar>,
    pub bar_width: String,
    /// The position and label of each horizontal line.
    pub grid: Vec<(usize, String)>,
    pub legend: Vec<Series>,
}

/// The events of one hour or day.
pub(crate) struct Bar {
    pub x: String,
    pub middle: String,
    pub label: String,
    /// The label on the axis, which only some bars have.
    pub tick: Option<String>,
    pub total: String,
    pub url: String,
    pub segments: Vec<Segment>,
}

/// The part of a bar that has one colour.
pub(crate) struct Segment {
    pub colour: usize,
    pub y: String,
    pub height: String,
}

/// The events of one colour.
pub(crate) struct Series {
    pub name: String,
    pub total: String,
    pub url: Option<String>,
}

impl Period {
    /// Returns the parameters of a summary of this period. Its bounds are whole hours, so the index
    /// answers from its hourly counts and reads no events.
    pub(crate) fn parameters(&self, now: i64, status: &str) -> [(&'static str, String); 4] {
        let interval = if self.bar_seconds == DAY { "day" } else { "hour" };
        let [from, to] = [0, self.bars].map(|bar| self.bound(self.start_of(bar, now)));
        [("from", from), ("to", to), ("status", status.into()), ("interval", interval.into())]
    }

    fn start_of(&self, bar: i64, now: i64) -> i64 {
        (now / self.bar_seconds + 1 - self.bars + bar) * self.bar_seconds
    }

    /// Writes a time as the value of `from` or `to`.
    fn bound(&self, seconds: i64) -> String {
        self.format(seconds, "%F", "%FT%TZ")
    }

    fn format(&self, seconds: i64, for_days: &str, for_hours: &str) -> String {
        let time = Timestamp::from_second(seconds).expect("the time is close to the present");
        time.strftime(if self.bar_seconds == DAY { for_days } else { for_hours }).to_string()
    }
}

impl Chart {
    pub(crate) fn new(summary: &EventSummary, period: Period, now: i64, links: &Links) -> Self {
        let mut types: Vec<_> = summary.by_type.iter().collect();
        types.sort_by_key(|(_, total)| Reverse(**total));
        let others: u64 = types.iter().skip(COLOURS).map(|(_, total)| **total).sum();
        types.truncate(COLOURS);

        let step = grid_step(summary.buckets.iter().map(|it| it.total).max().unwrap_or(0));
        let percent = |value: f64| format!("{value:.2}%");
        let (slot, scale) = (100.0 / period.bars as f64, 25.0 / step as f64);
        let bar = |index: i64| {
            let start = period.start_of(index, now);
            let bucket = summary.buckets.iter().find(|it| it.start == start);
            let total = bucket.map_or(0, |it| it.total);
            let of_type = |name| bucket.and_then(|it| it.by_type.get::<String>(name)).copied();
            let mut counts: Vec<_> = types.iter().map(|it| of_type(it.0).unwrap_or(0)).collect();
            counts.push(total - counts.iter().sum::<u64>());
            let mut top = 100.0;
            let segment = |(colour, events): (usize, u64)| {
                let height = events as f64 * scale;
                top -= height;
                Segment { colour, y: percent(top), height: percent(height) }
            };
            let [from, to] = [start, start + period.bar_seconds].map(|it| period.bound(it));
            let spacing = (period.bars + 3) / 5;
            Bar {
                x: percent((index as f64 + 0.14) * slot),
                middle: percent((index as f64 + 0.5) * slot),
                label: period.format(start, "%F UTC", "%F %H:%M UTC"),
                tick: (index % spacing == (spacing - 1) / 2)
                    .then(|| period.format(start, "%-d %b", "%H:%M")),
                total: count(total),
                url: links.page("search", &[("from", from), ("to", to)]),
                segments: counts
                    .into_iter()
                    .enumerate()
                    .filter(|it| it.1 > 0)
                    .map(segment)
                    .collect(),
            }
        };
        let series = |(name, total): &(&String, &u64)| Series {
            name: visible(name, NAME_CHARS),
            total: count(**total),
            url: Some(links.search("event_type", name)),
        };
        let others = (others > 0).then(|| Series {
            name: "Other types".into(),
            total: count(others),
            url: None,
        });
        Self {
            total: summary.total,
            bars: (0..period.bars).map(bar).collect(),
            bar_width: percent(0.72 * slot),
            grid: (0..=4).map(|line| (100 - 25 * line, count(step * line as u64))).collect(),
            legend: types.iter().map(series).chain(others).collect(),
        }
    }
}

/// Returns the smallest round number of which four are at least `highest`.
fn grid_step(highest: u64) -> u64 {
    let mut steps = (0..18).flat_map(|power| [1, 2, 3, 4, 5, 6, 8].map(|it| it * 10u64.pow(power)));
    steps.find(|step| 4 * step >= highest).unwrap_or(highest / 4 + 1)
}
