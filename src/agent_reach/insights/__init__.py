"""What the records suggest. Nothing here changes a config: a person decides."""
