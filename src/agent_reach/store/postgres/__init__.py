"""PostgreSQL, imported only when a config names one."""
