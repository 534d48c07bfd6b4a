//! World state and statuses, in PostgreSQL or an embedded store.
