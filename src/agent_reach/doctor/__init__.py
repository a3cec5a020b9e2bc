"""`agent-reach doctor`: checks of what the gateway depends on, and causes for what the records show."""
