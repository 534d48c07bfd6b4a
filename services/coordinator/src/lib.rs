//! The coordinator: decides when each transaction may be verified and committed.
