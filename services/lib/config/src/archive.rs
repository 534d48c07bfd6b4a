//! The settings of a chain's archive.

use crate::{ByteSize, Interval, section};

section! {
    /// The bucket to which a chain copies itself, and how many of its blocks stay on the disk.
    Archive {
        /// `s3://bucket/prefix` or `file:///directory`. Without it, nothing is copied or pruned.
        url: Option<String> = None,
        /// How many bytes of the newest blocks each replica keeps on its disk.
        keep_bytes: ByteSize = ByteSize(10 << 30),
        /// How often the chain copies what is new, and prunes, from 100ms to 1h.
        interval: Interval = Interval::seconds(30),
        /// The size of the files in which blocks are stored and pruned, from 4KiB to 256MiB. An
        /// object in the bucket holds an eighth as much.
        segment_bytes: ByteSize = ByteSize(32 << 20),
        /// The URL of the S3 server. The default is `AWS_ENDPOINT_URL`, or else Amazon's.
        endpoint: Option<String> = None,
        /// The bucket's region. The default is `AWS_REGION`, or else `us-east-1`.
        region: Option<String> = None,
    }
}
