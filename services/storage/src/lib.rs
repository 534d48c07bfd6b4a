//! The journal and the block store.
