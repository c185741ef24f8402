"""The record that benchmarks yield."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Metrics = dict[str, Any]
Options = dict[str, Any]

STATISTICS: dict[str, Callable[[Sequence[float]], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "total": np.sum,
}


@dataclass(frozen=True)
class Measurement:
    """One metric of one case. `baseline_value` has the same unit as `value`.

    A value in the unit "ratio" is already relative to `baseline_name`, and has no `baseline_value`.
    """

    case: str
    metric: str
    value: float
    unit: str
    baseline_name: str | None = None
    baseline_value: float | None = None

    def __str__(self) -> str:
        text = f"{self.case}: {self.metric} {self.value:.4g} {self.unit}"
        if self.baseline_name is None:
            return text
        if self.baseline_value is None:
            return f"{text} (relative to {self.baseline_name})"
        return f"{text} ({self.baseline_name}: {self.baseline_value:.4g})"


def summarize_runs(
    case: str,
    runs: Sequence[Metrics],
    metric: str,
    unit: str,
    statistics: Sequence[str],
    baseline_name: str | None = None,
    baseline_runs: Sequence[Metrics] = (),
) -> Iterator[Measurement]:
    """Yield one measurement of `run[metric]` over `runs` for each name in `statistics`."""
    values = [run[metric] for run in runs]
    baseline_values = [run[metric] for run in baseline_runs]
    for statistic in statistics:
        aggregate = STATISTICS[statistic]
        yield Measurement(
            case,
            f"{statistic} {metric}",
            float(aggregate(values)),
            unit,
            baseline_name,
            float(aggregate(baseline_values)) if baseline_values else None,
        )
