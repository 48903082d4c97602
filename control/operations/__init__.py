"""What each operation of a `Cluster` does."""
