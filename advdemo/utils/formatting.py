"""Formatting of numbers for display."""

import math


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage rounded down to 0.1%, so that "100%" means exactly 1."""
    tenths = math.floor(round(1000 * fraction, 6))
    return "<0.1%" if fraction > 0 and tenths == 0 else f"{tenths / 10:,g}%"


def format_count(count: float, singular: str, plural: str) -> str:
    """Return `count` with the matching noun, as in "1 pixel" or "1,200 pixels"."""
    return f"{count:,} {singular if count == 1 else plural}"
