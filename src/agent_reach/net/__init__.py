"""Outbound HTTP, behind a seam that says how far each request got."""
