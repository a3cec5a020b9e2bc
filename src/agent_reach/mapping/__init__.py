"""What a config says to do with data: paths, templates, conditions and transforms."""
