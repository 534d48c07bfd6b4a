//! Workload generator, benchmark driver and the serial model.
