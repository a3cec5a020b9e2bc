"""Who may call: callers, and the keys and tokens that identify them."""
