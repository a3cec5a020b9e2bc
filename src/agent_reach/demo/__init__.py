"""`agent-reach demo`: a small shop service, a gateway in front of it, and a tour."""
