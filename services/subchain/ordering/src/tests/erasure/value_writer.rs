//! Tests of which objects of values an archive's writer keeps, extends and writes again.

use selvage_archive::{Bucket, ValueObjects};
use selvage_proto::selvage::v1::{ValueBatch, ValueExtent};
use selvage_testkit::MemoryBucket;

use crate::backup::{Extent, Snapshot, ValueWriter};

/// Returns a bucket with an object for each pair of a first block and an end.
fn bucket_with(ranges: &[(u64, u64)]) -> Bucket {
    let bucket = MemoryBucket::default().bucket().join("values");
    let objects = ValueObjects::list(bucket.clone()).unwrap();
    for &(start, end) in ranges {
        objects.write(&ValueBatch { start, end, records: Vec::new() }, end).unwrap();
    }
    bucket
}

/// Starts to bring an archive of 30 blocks up to a chain of 40.
fn begin(bucket: &Bucket, pruned_end: u64, is_pruned: bool) -> ValueWriter {
    let state = Snapshot {
        extent: Some(Extent { blocks: 40, rejections: 0 }),
        values: Some(ValueExtent { start: 1, end: 40, purge_height: 0 }),
        ..Snapshot::default()
    };
    let objects = ValueObjects::list(bucket.clone()).unwrap();
    ValueWriter::for_archive(objects, 30, &state, 1 << 20, pruned_end, |_| is_pruned).unwrap()
}

#[test]
fn lost_object_is_written_again_unless_its_values_are_pruned() {
    let bucket = bucket_with(&[(0, 5), (10, 15)]);
    let writer = begin(&bucket, 30, false);
    assert_eq!(writer.wanted(), Some(5..40));
    assert!(writer.gaps().is_empty());

    let writer = begin(&bucket, 30, true);
    assert_eq!(writer.wanted(), Some(30..40));
    assert_eq!(writer.gaps(), [5..10, 15..30]);
}

#[test]
fn last_object_is_extended_only_if_none_of_its_values_is_pruned() {
    for (pruned_end, expected_ends) in [(10, vec![10, 40]), (11, vec![10, 30, 40])] {
        let bucket = bucket_with(&[(0, 10), (10, 30)]);
        let mut writer = begin(&bucket, pruned_end, true);
        writer.add(ValueBatch { start: 30, end: 40, records: Vec::new() }).unwrap();
        writer.finish().unwrap();
        let objects = ValueObjects::list(bucket).unwrap();
        assert_eq!(Vec::from_iter(objects.current.iter().map(|it| it.end)), expected_ends);
        assert!(objects.superseded.is_empty());
    }
}
