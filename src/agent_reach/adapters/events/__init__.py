"""Tools that publish events."""
