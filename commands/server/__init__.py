"""`steppe server`: its verbs, and how their results are shown."""
