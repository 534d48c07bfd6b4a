//! Services composed in one process.
