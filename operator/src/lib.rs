//! The Kubernetes operator for SubChain and Committer resources.
