"""The operations of a `Cluster` that need only its store, by noun. They load no scheduler."""
