"""Tools in each model provider's terms, and the way back from that provider's calls to its results."""
