"""How an environment's own observations become frames."""
