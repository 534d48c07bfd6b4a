//! The validator-committer: checks read versions and commits state.
