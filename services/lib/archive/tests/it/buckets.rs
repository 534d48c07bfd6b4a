//! Tests of opening buckets, and of a directory as a bucket. No test here makes a request.

use std::path::Path;

use selvage_archive::{Access, Bucket, is_url};

fn access() -> Access {
    let key = Some(("id".into(), "secret".into()));
    Access { endpoint: Some("http://127.0.0.1:1".into()), key, ..Access::default() }
}

fn refusal(url: &str, access: &Access) -> String {
    Bucket::open(url, access).err().expect(url).to_string()
}

#[test]
fn bucket_without_credentials_is_refused_before_any_request() {
    let refusal = refusal("s3://ledgers/a", &Access { key: None, ..access() });
    assert!(refusal.contains("AWS_ACCESS_KEY_ID") && refusal.contains("s3://ledgers/a"));
    assert_eq!(Bucket::open("s3://ledgers/a/", &access()).unwrap().url(), "s3://ledgers/a");
}

#[test]
fn unusable_settings_are_named_and_secrets_are_not_shown() {
    for url in ["gs://a/b", "s3://", "s3://a b/c", "s3://a/../b", "file://relative", "/plain"] {
        assert!(refusal(url, &access()).contains("is not s3://"), "{url}");
    }
    assert!(!refusal("s3://id:hunter2@a/b", &access()).contains("hunter2"));
    for endpoint in ["127.0.0.1:1", "ftp://127.0.0.1", "http://a b", "http://id:x@127.0.0.1:1"] {
        let access = Access { endpoint: Some(endpoint.into()), ..access() };
        assert!(refusal("s3://a", &access).contains("the endpoint must"), "{endpoint}");
    }
    let broken = Access { token: Some("two\nlines".into()), ..access() };
    assert!(refusal("s3://a", &broken).contains("invalid character"));
    assert!(
        refusal("s3://a", &Access { region: Some("a/b".into()), ..access() }).contains("region")
    );
    assert!(is_url(Path::new("gs://a")) && !is_url(Path::new("backups/odd://name")));
}

#[test]
fn directory_creates_once_replaces_lists_and_deletes() {
    let root = tempfile::tempdir().unwrap();
    let url = format!("file://{}/not yet/there", root.path().display());
    let bucket = Bucket::open(&url, &Access::default()).unwrap().join("values");
    assert_eq!((bucket.get("a"), bucket.list("")), (Ok(None), Ok(Vec::new())));
    assert_eq!(root.path().read_dir().unwrap().count(), 0);

    assert_eq!(bucket.create("b", "first".into()), Ok(true));
    assert_eq!(bucket.create("b", "second".into()), Ok(false));
    assert_eq!(bucket.get("b"), Ok(Some("first".into())));
    ["a", "b", "c"].iter().for_each(|name| bucket.put(name, "third".into()).unwrap());
    assert_eq!(bucket.get("b"), Ok(Some("third".into())));
    assert_eq!(bucket.list("a").unwrap(), ["b", "c"]);
    ["b", "b"].iter().for_each(|name| bucket.delete(name).unwrap());
    assert_eq!(bucket.list("").unwrap(), ["a", "c"]);
}
