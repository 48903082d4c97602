"""The databases: opening SQLite and PostgreSQL, their schema, and running statements."""
