"""All that passes through Redis."""
