"""`AsyncCluster`: the operations of `Cluster` for asyncio, run on threads."""
