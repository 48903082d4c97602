"""The operations of a `Cluster` that write, or that run the scheduler, by noun."""
