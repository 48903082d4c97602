"""`steppe queue`: its verbs, and how their results are shown."""
