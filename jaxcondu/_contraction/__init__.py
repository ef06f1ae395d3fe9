"""Weighted sums over tuples of distinct rows."""
