"""From what a model or a user says to a call."""
