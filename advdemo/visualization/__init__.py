"""Overlays, charts and figures."""
