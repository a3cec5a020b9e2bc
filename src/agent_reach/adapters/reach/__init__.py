"""Another Agent-Reach gateway as a backend. server/rest/federation.py is the other end."""
