"""What operators did, and when."""
