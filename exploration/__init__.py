"""Intrinsic rewards, how actors explore, and how their steps are learned from."""
