//! The query service: reads committed state and statuses.
