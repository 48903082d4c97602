"""The list of operations, from which each other way to a `Cluster` gets its methods."""
