"""What the config's own types say of each key: for editors, and for the manual. No gateway imports it."""
