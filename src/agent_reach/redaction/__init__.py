"""Keeps the fields that a tool marks as sensitive out of answers, logs and records."""
