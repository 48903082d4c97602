"""`steppe node`: its verbs, and how their results are shown."""
