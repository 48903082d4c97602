"""`steppe eval`: its verbs, and how their results are shown."""
