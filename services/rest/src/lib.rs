//! The REST API of the ordering service.
