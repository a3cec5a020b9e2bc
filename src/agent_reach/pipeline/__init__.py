"""The call path. `compose.py` builds it from `stages`; the other files are the stages' helpers."""
