"""Loading, wrapping and accelerating models."""
