"""`steppe volume`: its verbs, and how their results are shown."""
