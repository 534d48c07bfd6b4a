//! REST events: their JSON, their signatures and the transactions that carry them.
