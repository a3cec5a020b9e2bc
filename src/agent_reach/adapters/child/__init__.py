"""What commands and local MCP servers have in common: a program, run as a child process."""
