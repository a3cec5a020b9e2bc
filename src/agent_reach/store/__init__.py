"""The embedded database, and knowing which processes are using it."""
