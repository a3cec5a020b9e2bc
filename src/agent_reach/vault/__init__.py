"""Where `vault:` secrets are kept: encrypted in the store, or in HashiCorp Vault."""
