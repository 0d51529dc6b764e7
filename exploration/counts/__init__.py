"""Density models, and pseudo-counts from them."""
