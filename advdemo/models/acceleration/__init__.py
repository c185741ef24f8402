"""Optimised copies of a reference model, for gradients and queries. None scores a result."""
