"""Output directories: one manifest and one lock each. Nothing here imports torch."""
