"""`steppe alloc`: its verbs, and how their results are shown."""
