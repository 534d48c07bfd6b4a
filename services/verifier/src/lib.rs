//! The verifier: checks endorsements against namespace policies.
