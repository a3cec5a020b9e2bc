"""What another agent and another gateway have in common: JSON over HTTP, and tools that they list."""
