//! The sidecar: verifies blocks, relays them to the coordinator and stores them with their statuses.
