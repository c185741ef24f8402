"""Readers for image directories, videos, data set layouts, label tables and label images."""
