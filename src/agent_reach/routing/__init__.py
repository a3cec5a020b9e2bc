"""Actions: policies choose a target, and the result is held to what was expected."""
