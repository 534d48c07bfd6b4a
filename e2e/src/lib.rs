//! End-to-end tests against a Kubernetes cluster.
