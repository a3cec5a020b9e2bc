"""The call path: one file for each stage, and their order in `compose.py`."""
