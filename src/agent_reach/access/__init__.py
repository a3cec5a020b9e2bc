"""Who may call: the callers of a config, and the credentials that identify them."""
