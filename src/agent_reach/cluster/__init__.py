"""What the workers and nodes of one gateway share, and could lose without harm. The rest is in `store`."""
