"""An on-disk cache of intermediate results, from which an interrupted benchmark resumes."""

import hashlib
import json
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from advdemo.utils.atomic_write import write_atomically

T = TypeVar("T")


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


class ResultCache:
    """Entries are shared only by runs with equal `settings`, host name and ADVDEMO_* variables."""

    def __init__(self, root_directory: Path, settings: dict[str, Any]) -> None:
        variables = {key: value for key, value in os.environ.items() if key.startswith("ADVDEMO_")}
        self.directory = root_directory / _hash_json([settings, platform.node(), variables])

    def get_or_compute(
        self, key: str, function: Callable[..., T], *arguments: Any, **keywords: Any
    ) -> T:
        """Return the JSON round trip of `function`'s result, calling it once for each `key`."""
        entry_name = _hash_json([function.__module__, function.__qualname__, key])
        path = self.directory / f"{entry_name}.json"
        if not path.exists():
            write_atomically(path, json.dumps(function(*arguments, **keywords)).encode())
        return json.loads(path.read_text())
