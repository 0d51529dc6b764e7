"""The Ray cluster and its actors."""
