"""gRPC backends: methods become tools, and messages become JSON."""
