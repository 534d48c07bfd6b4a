//! Gauges that are computed at each scrape. They cost nothing between scrapes, and disappear when
//! the object that they describe is dropped.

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

/// The gauge values collected for one scrape, keyed by metric name and help text.
#[derive(Default)]
pub struct Readings(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, i64>>);

impl Readings {
    /// Adds one gauge value. Label values must come from settings and never from requests, so that
    /// the number of series stays bounded.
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

/// A guard that keeps a source of gauges registered until it is dropped.
#[must_use]
pub struct Observed {
    _source: Arc<Source>,
}

/// Registers `source`, which is called at each scrape to add its gauges. It may block briefly.
pub fn observe(source: impl Fn(&mut Readings) + Send + Sync + 'static) -> Observed {
    let source: Arc<Source> = Arc::new(source);
    let mut sources = SOURCES.lock();
    sources.retain(|source| source.strong_count() > 0);
    sources.push(Arc::downgrade(&source));
    Observed { _source: source }
}

/// Registers gauges for the size and free space of the file system that holds `path`.
pub fn observe_disk(path: &Path) -> Observed {
    let path = path.to_owned();
    observe(move |page| {
        let Ok(disk) = rustix::fs::statvfs(&path) else { return };
        let labels = [("path", &*path.to_string_lossy())];
        let size = ("selvage_disk_size_bytes", "Size of the file system that holds the data");
        page.add(size, &labels, disk.f_blocks.saturating_mul(disk.f_frsize));
        let available = ("selvage_disk_available_bytes", "Free space on that file system");
        page.add(available, &labels, disk.f_bavail.saturating_mul(disk.f_frsize));
    })
}

/// The Prometheus collector that calls every registered source.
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
