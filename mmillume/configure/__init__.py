"""Writing a config for a user's data, and deriving its settings."""
