//! What only the embedded store has: files that can be damaged, and a lock.

use selvage_config::{Database, History};
use selvage_testkit::{Damage, files_under};

use crate::{chain::entry, service::Fixture};

#[tokio::test]
async fn damaged_files_are_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let mut fixture = Fixture::start(Database::embedded(directory.path())).await;
    fixture.commit(&[entry("a", r#"{"lot":1}"#), entry("b", r#"{"lot":2}"#)]);
    assert_eq!(fixture.get("events?details.lot=2").await.ids(), "b");
    for (name, damage) in [
        (".jnl", Damage::Flip(50)),
        (".jnl", Damage::Cut(50)),
        (".jnl", Damage::Delete),
        ("current", Damage::Flip(0)),
        ("current", Damage::Delete),
        ("/v0", Damage::Flip(10)),
        ("version", Damage::Delete),
    ] {
        let apply = async |_: &mut History| {
            let mut files = files_under(directory.path());
            files.retain(|file| file.to_str().unwrap().ends_with(name));
            assert!(damage.apply(&directory.path().join(files.last().unwrap())), "{name}");
        };
        fixture = fixture.restart(apply).await;
        assert_eq!(fixture.get_when_available("events?details.lot=2").await.ids(), "b", "{name}");
    }
}

#[tokio::test]
async fn directory_has_only_one_user() {
    let directory = tempfile::tempdir().unwrap();
    let fixture = Fixture::start(Database::embedded(directory.path())).await;
    let listener = selvage_serve::Listener::bind(&fixture.config.server).await.unwrap();
    let second = selvage_history::serve(fixture.config.clone(), None, listener, Default::default());
    assert!(second.await.unwrap_err().to_string().contains("is in use"));
}
