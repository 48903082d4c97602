"""`steppe job`: its verbs, and how their results are shown."""
