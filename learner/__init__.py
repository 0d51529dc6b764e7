"""Taking segments in, scoring their novelty, and training on them."""
