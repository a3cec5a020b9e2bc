"""Named databases, in SQLite files or in PostgreSQL, and knowing which processes are using them."""
