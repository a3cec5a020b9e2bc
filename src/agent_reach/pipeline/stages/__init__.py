"""One file for each stage, or for a few that work together. `compose.py` has their order, and why."""
