//! Tries every route in the OpenAPI document with each kind of limited key and token, on a ledger
//! that two companies share.
//!
//! Whatever a caller may not read contains a marker, which no answer may hold. An answer about
//! something hidden must also equal the answer about something that does not exist.

mod reads;
mod world;
mod writes;

#[tokio::test]
async fn no_route_lets_a_limited_key_or_token_read_or_write_beyond_its_limits() {
    let world = world::World::start().await;
    reads::every_route_hides_what_is_beyond_the_limits(&world).await;
    reads::lists_and_counts_have_exactly_the_allowed_entities(&world).await;
    reads::the_console_shows_only_the_allowed_part(&world).await;
    writes::every_route_refuses_what_is_beyond_the_limits(&world).await;
    writes::what_is_within_the_limits_is_recorded_with_its_sender(&world).await;
    writes::a_correction_needs_the_right_to_write_its_original(&world).await;
}
