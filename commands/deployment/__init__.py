"""`steppe deployment`: its verbs, and how their results are shown."""
