"""SQLite, PostgreSQL and MySQL backends."""
