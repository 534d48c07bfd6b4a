//! Gauges that are read when the page is asked for. They cost nothing in between, and leave the
//! page along with what they describe.

use std::{
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

type Source = dyn Fn(&mut Readings) + Send + Sync;
type Labels = Vec<(&'static str, String)>;

static SOURCES: Mutex<Vec<Weak<Source>>> = Mutex::new(Vec::new());

/// The gauges of one page, by name and help.
#[derive(Default)]
pub struct Readings(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, i64>>);

impl Readings {
    /// Adds one value. Labels must come from settings, and never from requests.
    pub fn add(
        &mut self,
        (name, help): (&'static str, &'static str),
        labels: &[(&'static str, &str)],
        value: impl TryInto<i64>,
    ) {
        let labels = labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        self.0
            .entry((name, help))
            .or_default()
            .insert(labels, value.try_into().unwrap_or(i64::MAX));
    }
}

/// Keeps a source of readings on the page.
#[must_use]
pub struct Observed {
    _source: Arc<Source>,
}

/// Has `source` add its readings to each page. It may block for a moment.
pub fn observe(source: impl Fn(&mut Readings) + Send + Sync + 'static) -> Observed {
    let source: Arc<Source> = Arc::new(source);
    let mut sources = SOURCES.lock();
    sources.retain(|source| source.strong_count() > 0);
    sources.push(Arc::downgrade(&source));
    Observed { _source: source }
}

/// Shows how full the file system of `path` is.
pub fn observe_disk(path: &Path) -> Observed {
    let path = path.to_owned();
    observe(move |page| {
        let Ok(disk) = rustix::fs::statvfs(&path) else { return };
        let labels = [("path", &*path.to_string_lossy())];
        let size = ("selvage_disk_size_bytes", "Size of the file system that holds the data");
        page.add(size, &labels, disk.f_blocks.saturating_mul(disk.f_frsize));
        let available = ("selvage_disk_available_bytes", "What is left of it");
        page.add(available, &labels, disk.f_bavail.saturating_mul(disk.f_frsize));
    })
}

#[derive(Debug)]
pub(super) struct Sources;

impl Collector for Sources {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let sources: Vec<_> = SOURCES.lock().iter().filter_map(Weak::upgrade).collect();
        let mut page = Readings::default();
        sources.iter().for_each(|source| source(&mut page));
        for ((name, help), values) in page.0 {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in values {
                gauge.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::page;

    #[test]
    fn reading_is_on_the_page_while_it_is_observed() {
        let directory = tempfile::Builder::new().prefix("a \"disk\"").tempdir().unwrap();
        let observed = [observe_disk(directory.path()), observe_disk(directory.path())];
        let lines = || page().lines().filter(|line| line.contains(r#"a \"disk\""#)).count();
        assert_eq!(lines(), 2, "{}", page());
        drop(observed);
        assert_eq!(lines(), 0);
    }
}
