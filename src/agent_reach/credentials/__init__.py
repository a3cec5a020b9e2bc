"""Secrets, and the credentials that backends are shown."""
