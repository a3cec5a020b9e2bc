"""Results too large for a model: what it is shown, and where the rest is kept."""
