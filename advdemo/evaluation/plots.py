"""Plot an evaluation's summary: metrics against the budget, and transfer matrices."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from advdemo.evaluation.jobs import TRANSFER_PREFIX
from advdemo.evaluation.summary import Summary
from advdemo.runner.config import SWEEP_OPTIONS, AttackConfig
from advdemo.runner.record import AFTER_DEFENCE_SUFFIX
from advdemo.storage.tables import list_nonempty_columns
from advdemo.utils.formatting import format_percent
from advdemo.visualization.figures import encode_figure

_METRIC_TITLES = {
    "accuracy": "Accuracy",
    "hidden": "Hidden",
    "appeared": "Appeared elsewhere",
    "converted": "Converted",
    "preserved": "Preserved",
    "changed": "Predictions that changed",
    "fooled": "Success rate",
    f"hidden{AFTER_DEFENCE_SUFFIX}": "Hidden after the defence",
    f"appeared{AFTER_DEFENCE_SUFFIX}": "Appeared elsewhere after the defence",
    f"fooled{AFTER_DEFENCE_SUFFIX}": "Success rate after the defence",
    "miou_after": "mIoU",
}
_CLEAN_METRICS = {"accuracy": "clean_accuracy", "miou_after": "miou_before"}
_AUTOSCALED_METRICS = ("appeared", f"appeared{AFTER_DEFENCE_SUFFIX}", "preserved", "miou_after")
_BUDGET_OPTIONS = [name for name in SWEEP_OPTIONS if name != "method"]
_MAX_MATRICES_PER_ROW = 4


def _format_config_label(row: dict[str, Any], rows: Summary, option_names: Sequence[str]) -> str:
    """Return the row's method, and its values of the `option_names` that vary among `rows`."""
    parts = [row["method"]]
    for name in option_names:
        if row[name] is not None and len({other[name] for other in rows} - {None}) > 1:
            parts.append(f"ε = {row[name]}" if name == "epsilon" else f"{row[name]} {name}")
    return ", ".join(parts)


def _get_curve_points(rows: Summary, budget_name: str, metric: str) -> np.ndarray:
    """Return a 4×N array: budgets, `metric` values, and interval lows and highs (NaN if absent).

    A metric with a clean counterpart gets an extra first point at budget 0.
    """
    sources = [(row[budget_name], row, metric) for row in rows]
    if metric in _CLEAN_METRICS and rows[0][budget_name]:
        sources.insert(0, (0, rows[0], _CLEAN_METRICS[metric]))
    points = [
        [budget, row.get(name), row.get(f"{name}_low"), row.get(f"{name}_high")]
        for budget, row, name in sources
    ]
    return np.array(points, float).T


def _plot_curves(rows: Summary, budget_name: str, metric: str, axes: Axes) -> None:
    """Plot `metric` against the budget, with a colour per method and a line style per model."""
    other_options = [name for name in _BUDGET_OPTIONS if name != budget_name]
    curves = defaultdict(list)
    # A method with neither a numeric budget nor steps is one point, at 1.
    rows = [{**row, budget_name: 1} if row[budget_name] is None else row for row in rows]
    for row in sorted(rows, key=lambda row: row[budget_name]):
        curves[row.get("model", ""), _format_config_label(row, rows, other_options)].append(row)
    models = list(dict.fromkeys(model for model, _ in curves))
    labels = list(dict.fromkeys(label for _, label in curves))
    ticks: set[float] = set()
    for (model, label), curve_rows in curves.items():
        budgets, values, lows, highs = _get_curve_points(curve_rows, budget_name, metric)
        label_index, model_index = labels.index(label), models.index(model)
        colour = f"C{label_index if len(labels) > 1 else model_index}"
        style = "os^Dv"[label_index % 5] + ("-", "--", ":", "-.")[model_index % 4]
        legend_text = f"{PurePath(model).name}, {label}" if model else label
        axes.plot(budgets, values, style, color=colour, label=legend_text)
        axes.vlines(budgets, lows, highs, color=colour, alpha=0.3)
        axes.fill_between(budgets, lows, highs, color=colour, alpha=0.1, linewidth=0)
        ticks.update(budgets)
    title = _METRIC_TITLES[metric]
    columns = list_nonempty_columns(rows)
    if metric == "accuracy" and f"fooled{AFTER_DEFENCE_SUFFIX}" in columns:
        title += " after the defence"
    if f"{metric}_low" in columns:
        title += " (95% intervals)"
    unit = ", in levels of 255" if budget_name == "epsilon" else ""
    budget_title = AttackConfig.model_fields[budget_name].title
    axes.set(title=title, xlabel=f"{budget_title}{unit}", xticks=sorted(ticks))
    if metric not in _AUTOSCALED_METRICS:
        axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _plot_transfer_matrix(rows: Summary, config_label: str, axes: Axes) -> None:
    """Plot a heat map of success fractions: a row per source model, a column per target model."""
    models = [row["model"] for row in rows]
    matrix = np.array([[row.get(TRANSFER_PREFIX + name) for name in models] for row in rows], float)
    axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
    for (y, x), fraction in np.ndenumerate(matrix):
        text = "no image" if math.isnan(fraction) else format_percent(fraction)
        colour = "white" if fraction > 0.6 else "black"
        axes.text(x, y, text, ha="center", va="center", color=colour)
    names = [PurePath(model).name for model in models]
    axes.set_xticks(range(len(models)), names, rotation=20, ha="right")
    axes.set_yticks(range(len(models)), names)
    axes.set(title=f"Transfer: {config_label}", xlabel="How well it works on", ylabel="Made on")


# Users name models and functions, so a dollar sign must not start a formula.
@matplotlib.rc_context({"text.parse_math": False})
def render_plots(summary: Summary) -> bytes:
    """Return plots.png: a row of curves per budget option, then a transfer matrix per config."""
    columns = list_nonempty_columns(summary)
    metrics = [name for name in _METRIC_TITLES if name in columns] or ["fooled"]
    grid: list[list[Callable[[Axes], None]]] = []
    for budget_name in dict.fromkeys(row["budget"] for row in summary):
        rows = [row for row in summary if row["budget"] == budget_name]
        grid.append([partial(_plot_curves, rows, budget_name, metric) for metric in metrics])
    if "model" in columns:
        rows_by_label = defaultdict(list)
        for row in summary:
            rows_by_label[_format_config_label(row, summary, _BUDGET_OPTIONS)].append(row)
        matrices = [
            partial(_plot_transfer_matrix, rows, label) for label, rows in rows_by_label.items()
        ]
        row_count = math.ceil(len(matrices) / _MAX_MATRICES_PER_ROW)
        per_row = math.ceil(len(matrices) / row_count)
        grid += [[*matrices[start : start + per_row]] for start in range(0, len(matrices), per_row)]
    figure = Figure((4.5 * max(map(len, grid)), 4 * len(grid)), layout="constrained")
    subfigures = figure.subfigures(len(grid), squeeze=False).flat
    for plotters, subfigure in zip(grid, subfigures, strict=True):
        row_axes = subfigure.subplots(1, len(plotters), squeeze=False).flat
        for plot, axes in zip(plotters, row_axes, strict=True):
            plot(axes)
    return encode_figure(figure)
