"""Loading `--method FILE.py:FUNCTION`. Only the command line runs code named by a string."""

import runpy
import sys
from pathlib import Path
from typing import Any

from advdemo.attacks.custom_spec import FILE_FUNCTION_PATTERN
from advdemo.errors import InputError, format_value


def load_custom_attacks(method: str | list[str] | None) -> Any:
    """Return `method` with each FILE.py:FUNCTION replaced by that function, by running the file.

    Other names are returned unchanged, and a list is deduplicated. Raises InputError if the file
    or the function does not exist.
    """
    if isinstance(method, list):
        return [load_custom_attacks(name) for name in dict.fromkeys(method)]
    match = FILE_FUNCTION_PATTERN.fullmatch(method or "")
    if not match:
        return method
    path, name = Path(match[1]), match[2]
    if not path.is_file():
        raise InputError(f"There is no file {format_value(str(path))}; check --method.")
    # As for a script, so that it can import sibling modules.
    sys.path.append(str(path.resolve().parent))
    function = runpy.run_path(str(path)).get(name)
    if not callable(function):
        raise InputError(
            f"{format_value(path.name)} has no function {format_value(name)}; check --method."
        )
    return function
