"""Average an evaluation's rows for each attack config."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.jobs import OK, ResultRow, compute_mean_iou, list_score_columns
from advdemo.runner.config import SWEEP_OPTIONS
from advdemo.runner.record import AFTER_DEFENCE_SUFFIX
from advdemo.storage.tables import format_text_table
from advdemo.utils.formatting import format_percent

Summary = list[dict[str, Any]]
_AVERAGED_COSTS = ("linf", "l2", "pixels_changed", "seconds")
_ACCURACIES = ("clean_accuracy", "accuracy")
_RATES = (*_ACCURACIES, "fooled", f"fooled{AFTER_DEFENCE_SUFFIX}")


class _MetricAccumulator:
    """Running totals over the rows of one attack config."""

    def __init__(self, metric_names: list[str], is_defended: bool) -> None:
        self._suffix = AFTER_DEFENCE_SUFFIX if is_defended else ""
        self._image_count = 0
        self._sums = dict.fromkeys(metric_names, 0.0)
        self._counts: Counter[str] = Counter()
        self._iou_counts: dict[str, np.ndarray] = {}

    def add_row(self, row: ResultRow) -> None:
        self._image_count += 1
        values = dict(row.values)
        if "correct_before" in values:
            was_correct = bool(values.get(f"correct_before{self._suffix}"))
            values["clean_accuracy"] = was_correct
            # An image that the attack corrects counts as wrong: an attacker would not modify it.
            values["accuracy"] = was_correct and bool(values.get(f"correct_after{self._suffix}"))
        for name in self._sums:
            if values.get(name) is not None:
                self._sums[name] += values[name]
                self._counts[name] += 1
        for stage, counts in row.iou_counts.items():
            self._iou_counts[stage] = self._iou_counts.get(stage, 0) + np.array(counts)

    def compute_means(self) -> dict[str, Any]:
        """Return the image count and each metric's mean, with 95% Wilson intervals for rates.

        The mIoU pools the labelled pixels of all images, as segmentation benchmarks do.
        """
        means: dict[str, Any] = {"images": self._image_count}
        for name, total in self._sums.items():
            if not (count := self._counts[name]):
                continue
            means[name] = total / count
            if name in _RATES:
                from scipy.stats import binomtest

                interval = binomtest(round(total), count).proportion_ci(method="wilson")
                means[f"{name}_low"], means[f"{name}_high"] = map(float, interval)
        for stage, counts in self._iou_counts.items():
            means[f"miou_{stage}"] = compute_mean_iou(counts)
        return means


def summarize_rows(rows: Iterable[ResultRow], config: EvaluationConfig) -> Summary:
    """Return, for each attack config, its options and the means over its rows with status OK."""
    metric_names = [*_ACCURACIES, *list_score_columns(config), *_AVERAGED_COSTS]
    accumulators = [
        _MetricAccumulator(metric_names, is_defended=attack_config.against is not None)
        for attack_config in config.attack_configs
    ]
    for row in rows:
        if row.values["status"] == OK:
            accumulators[row.config_index].add_row(row)
    return [
        {name: attack_config.to_dict().get(name) for name in config.varied_options}
        | {"budget": attack_config.attack_spec.sweep_option, **accumulator.compute_means()}
        for attack_config, accumulator in zip(config.attack_configs, accumulators, strict=True)
    ]


def _format_cell(row: dict[str, Any], name: str) -> str | None:
    """Return the text of `row[name]`, or None if it is empty or its column is not printed."""
    value = row[name]
    is_hidden = name == "budget" or name.endswith(("_low", "_high")) or name.startswith("correct_")
    if value is None or is_hidden:
        return None
    if name in ("model", *SWEEP_OPTIONS, "images"):
        return str(value)
    if name == "accuracy":
        low, high = 100 * row["accuracy_low"], 100 * row["accuracy_high"]
        return f"{format_percent(value)} ({low:.0f}–{high:.0f})"
    return f"{value:,.1f}" if name in _AVERAGED_COSTS else format_percent(value)


def format_summary_table(summary: Summary) -> str:
    """Return the summary as aligned text for a terminal."""
    return format_text_table([{name: _format_cell(row, name) for name in row} for row in summary])
