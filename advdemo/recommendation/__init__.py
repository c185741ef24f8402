"""Choosing a model and options that suit an image."""
