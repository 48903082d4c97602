"""`steppe capacity`: its verbs, and how their results are shown."""
