"""`steppe simulate`: its verbs, and how their results are shown."""
