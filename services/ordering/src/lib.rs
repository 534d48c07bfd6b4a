//! The ordering service: journals events and orders them into signed blocks.
