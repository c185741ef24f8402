"""The data series of the charts, shared by the page and the figures."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from advdemo.core.goal_formatter import GoalFormatter
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord, Snapshot


@dataclass(frozen=True)
class Chart:
    axis: str
    """The label of the x axis."""
    x: list[float]
    series: dict[str, list[float]]
    """Fractions by series name. They exceed 1 if more appears than there was to erase."""
    estimated: list[bool]
    result_index: int
    """The index in `x` of the attack's result."""
    note: str = ""
    """A suffix for the title."""

    @property
    def y_max(self) -> int:
        """The largest value rounded up, and at least 1."""
        return max([1, *(math.ceil(max(values)) for values in self.series.values())])


def build_history_chart(
    history: Sequence[Snapshot], config: AttackConfig, formatter: GoalFormatter
) -> Chart:
    """Return the chart of the goal's metrics against the step number."""
    scores = [snapshot.score for snapshot in history]
    predictions = [snapshot.prediction for snapshot in history]
    return Chart(
        axis=config.attack_spec.steps.unit[0],
        x=[snapshot.index for snapshot in history],
        series=formatter.get_history_series(scores, predictions),
        estimated=[snapshot.estimated for snapshot in history],
        result_index=len(history) - 1,
    )


def build_sweep_chart(record: AttackRecord) -> Chart | None:
    """Return the chart of the goal's metrics against ε, or None if the run did not search ε."""
    if not record.sweep:
        return None
    epsilons = [point["epsilon"] for point in record.sweep]
    defence = record.config.defence
    return Chart(
        axis="ε",
        x=epsilons,
        series=record.formatter.get_sweep_series(record.sweep),
        estimated=[bool(point["estimated"]) for point in record.sweep],
        result_index=min(bisect_left(epsilons, record.metrics["linf"]), len(epsilons) - 1),
        note=f"after {defence.description}" if defence else "",
    )
