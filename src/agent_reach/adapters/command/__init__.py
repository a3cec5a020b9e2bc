"""Programs as tools."""
