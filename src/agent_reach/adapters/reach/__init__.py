"""Another Agent-Reach gateway as a backend. server/federation.py is the other end."""
