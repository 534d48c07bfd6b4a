//! New keys, certificates and genesis blocks.
