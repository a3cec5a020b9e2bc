"""Real servers and clients for the tests to drive."""
