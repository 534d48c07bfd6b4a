//! Tests that single events which are submitted together each get their own answer.

use futures_util::future::join_all;
use selvage_event::Form;
use selvage_ordering::{Admission::*, Submission};
use selvage_serve::api::budget::REQUESTS;

use super::*;
use crate::{batcher::Single, intake::Intake};

#[tokio::test]
async fn events_of_several_batches_are_each_ordered_once_and_answered_for_themselves() {
    // A full batch never fits the smaller queue, so its events are returned to their requests.
    for capacity in [10_000, 50] {
        let server = Server::with(|config| config.batching.queue_capacity = capacity).await;
        let chain = server.api.chain("default").unwrap();
        let intake = Intake::new(&chain, &http::Request::new(()).into_parts().0).unwrap();
        let submit = |id: usize, entity: &str| {
            let body = event_with(json!({"event_id": format!("e-{id}"), "entity_id": entity}));
            let event = intake.validate_single(body.to_string().as_bytes(), Form::Plain).unwrap();
            let (submission, share) = (Submission::default(), REQUESTS.share());
            let single = Single { event: event.event, submission, party: None, share };
            server.api.submit_in_batch(&chain, single)
        };
        assert_eq!(submit(0, "P").await.unwrap(), Accepted);
        // The runtime has one thread, so all these events wait before the first batch is taken.
        let (answers, expected): (Vec<_>, Vec<_>) = ((0..300).map(|at| match at % 3 {
            0 => (submit(at + 1, "P"), Accepted),
            1 => (submit(0, "P"), Duplicate),
            _ => (submit(0, "Q"), IdConflict),
        }))
        .unzip();
        let answers = join_all(answers).await.into_iter().map(Result::unwrap);
        assert_eq!(Vec::from_iter(answers), expected);
        assert_eq!(server.records().await, 101);
    }
}
