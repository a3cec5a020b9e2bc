"""Where `vault:` secrets are kept: encrypted in the state folder, or in HashiCorp Vault."""
