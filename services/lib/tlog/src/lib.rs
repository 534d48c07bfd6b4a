//! The formats of transparency logs, as [C2SP](https://c2sp.org) specifies them. This crate knows
//! nothing of blocks, holds no secrets and performs no I/O.
