"""Compares runs, with statistics and figures, on one page."""
