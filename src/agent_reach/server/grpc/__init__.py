"""The gRPC interface. `agent_reach.proto` is its contract."""
