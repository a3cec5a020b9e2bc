"""The tools that are loaded, and the names that call them."""
