"""Density models, and pseudo-counts from them."""

from .cts import CTS

__all__ = ["CTS"]
