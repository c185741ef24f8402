"""The JSON file of results: benchmark name to its environment and measurements."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from advdemo.utils.atomic_write import write_atomically
from benchmarks.measurement import Measurement

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def get_default_results_path(cpu_name: str) -> Path:
    return RESULTS_DIRECTORY / f"{'-'.join(re.findall('[a-z0-9]+', cpu_name.lower()))}.json"


def read_results(path: Path) -> dict[str, Any]:
    """Return the entries in `path`, if it exists. Raise ValueError for another kind of file."""
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes())["benchmarks"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} exists and is not a benchmark results file.") from error


def _serialize_measurement(measurement: Measurement) -> dict[str, Any]:
    """Return the fields, with None for infinity and NaN, which JSON cannot represent."""
    fields = asdict(measurement)
    for name in ("value", "baseline_value"):
        number = fields[name]
        fields[name] = float(number) if number is not None and math.isfinite(number) else None
    return fields


def update_results(
    path: Path, benchmark: str, environment: dict[str, Any], measurements: Sequence[Measurement]
) -> None:
    """Replace the entry of `benchmark`. Other entries keep their own environment."""
    results = read_results(path)
    results[benchmark] = {
        "environment": environment,
        "measurements": [_serialize_measurement(measurement) for measurement in measurements],
    }
    write_atomically(path, f"{json.dumps({'benchmarks': results}, indent=2)}\n".encode())
