"""InputError, and helpers for its messages, which every interface shows unchanged."""

import difflib
from collections.abc import Iterable

MAX_LISTED_NAMES = 12


class InputError(ValueError):
    """Invalid user input. The message is one sentence with the cause and the remedy."""


def format_value(value: object) -> str:
    """Return `repr(value)`, truncated to 80 characters."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def summarize_exception(error: Exception) -> str:
    """Return the first 160 characters of the message on one line, or the type's name if empty."""
    return " ".join(str(error).split())[:160] or type(error).__name__


def match_name(name: str, valid_names: Iterable[str], kind: str) -> str:
    """Return the valid name that equals `name`, ignoring case; an underscore may stand for a space.

    If there is none, raise an InputError that names the `kind` ("model") and the closest matches.
    """
    names_by_key = {valid_name.casefold(): valid_name for valid_name in valid_names}
    exact_key = name.strip().casefold()
    spaced_key = exact_key.replace("_", " ")
    for key in (exact_key, spaced_key):
        if key in names_by_key:
            return names_by_key[key]
    matches = difflib.get_close_matches(spaced_key, names_by_key, n=MAX_LISTED_NAMES, cutoff=0)
    if len(names_by_key) > MAX_LISTED_NAMES:
        # Names that contain `name` as a whole word come first.
        closest = matches[:3]
        matches = sorted(
            names_by_key, key=lambda key: (spaced_key not in key.split(), key not in closest)
        )[:5]
    suggestions = ", ".join(names_by_key[key] for key in matches)
    raise InputError(
        f"There is no {kind} {format_value(name)}; the nearest valid ones are {suggestions}."
    )
