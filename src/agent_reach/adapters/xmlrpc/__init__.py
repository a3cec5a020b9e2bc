"""XML-RPC backends."""
