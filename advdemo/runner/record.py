"""A run's snapshots and its outcome. Metrics come from the reference model on the 8-bit image."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from torch import Tensor

from advdemo.core.goal import Goal, Score
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.oracle import GradientFailure
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample
from advdemo.core.tensors import compute_reference_logits
from advdemo.core.threat_models import PerturbationArray, ThreatModel, compute_l2_norm
from advdemo.core.threat_registry import get_threat_model_class
from advdemo.imaging.io import Pixels
from advdemo.runner.config import AttackConfig

MAX_SNAPSHOTS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """The 8-bit image at step `index` of an attack, with its prediction, score and loss."""

    index: int
    image: Pixels
    prediction: Prediction
    score: Score
    loss: float | None = None
    estimated: bool = False
    """True if `prediction` may differ from the reference model's for `image`."""

    @classmethod
    def from_logits(
        cls, index: int, image: Pixels, logits: Tensor, sample: Sample, goal: Goal
    ) -> Self:
        """Decode and score `logits`, the model's output for `image`."""
        return cls(index, image, sample.decode_prediction(logits), goal.compute_score(logits))

    def __repr__(self) -> str:
        return f"<Step {self.index}: {self.prediction.caption}>"


class LazySnapshot(Snapshot):
    """A Snapshot that runs the model on first access to `prediction` or `score`."""

    _sample: Sample
    _goal: Goal

    def __init__(
        self, index: int, image: Pixels, loss: float | None, sample: Sample, goal: Goal
    ) -> None:
        # The dataclass is frozen, so its attributes cannot be assigned.
        vars(self).update(index=index, image=image, loss=loss, _sample=sample, _goal=goal)

    @cached_property
    def scored(self) -> Snapshot:
        """The equivalent plain Snapshot, computed once with the reference model."""
        if np.array_equal(self.image, self._sample.original):
            logits = self._sample.logits
        else:
            logits = compute_reference_logits(self._sample.model, self.image)
        snapshot = Snapshot.from_logits(self.index, self.image, logits, self._sample, self._goal)
        return replace(snapshot, loss=self.loss)

    @property
    def prediction(self) -> Prediction:  # type: ignore[override]
        return self.scored.prediction

    @property
    def score(self) -> Score:  # type: ignore[override]
        return self.scored.score


class History:
    """At most MAX_SNAPSHOTS snapshots, one every `stride` steps."""

    def __init__(self, initial_snapshot: Snapshot) -> None:
        self.snapshots = [initial_snapshot]
        self.stride = 1

    def should_record(self, index: int) -> bool:
        """Return whether step `index` is a multiple of the stride."""
        return index % self.stride == 0

    def add(self, snapshot: Snapshot) -> None:
        """Append `snapshot`, replacing the last one if it has the same index.

        Beyond MAX_SNAPSHOTS, double the stride and drop every other snapshot.
        """
        if snapshot.index == self.snapshots[-1].index:
            self.snapshots.pop()
        self.snapshots.append(snapshot)
        if len(self.snapshots) > MAX_SNAPSHOTS:
            self.stride *= 2
            self.snapshots = [entry for entry in self.snapshots if self.should_record(entry.index)]


StopReason = Literal["finished", "fooled", "stopped", "not-finite"]
AFTER_DEFENCE_SUFFIX = "_after_defence"


class DefendedScore(NamedTuple):
    """The outcome of an attack after the defence in its `against` option."""

    score: Score
    summary: str
    is_convincing: bool


@dataclass(frozen=True, eq=False, repr=False)
class AttackRecord:
    """The inputs, snapshots and costs of one attack, from which its metrics are derived."""

    sample: Sample
    config: AttackConfig
    goal: Goal
    history: list[Snapshot]
    """The last snapshot is the result."""
    stop_reason: StopReason
    costs: dict[str, float]
    """The metrics that cannot be recomputed from the images, such as `queries` and `seconds`."""
    sweep: list[Score]
    """The best score at each ε, after a search over budgets."""
    gradient_failure: GradientFailure | None = None
    defended: DefendedScore | None = None
    notes: tuple[str, ...] = ()
    """Extra sentences for the remarks, such as why a server stopped the run."""

    @property
    def original(self) -> Pixels:
        return self.sample.original

    @property
    def adversarial(self) -> Pixels:
        return self.history[-1].image

    @property
    def perturbation(self) -> PerturbationArray:
        """`adversarial - original`, as H×W×3 int16."""
        return self.adversarial.astype(np.int16) - self.original

    @property
    def input_perturbation(self) -> PerturbationArray:
        """The perturbation in the model's input channels: H×W×1 for a greyscale model."""
        return self.perturbation[..., : self.sample.model.channels]

    @property
    def threat_model(self) -> type[ThreatModel]:
        """The class of the method's threat model."""
        return get_threat_model_class(self.config.attack_spec.budget.threat_model)

    @property
    def formatter(self) -> GoalFormatter:
        return self.sample.task.build_formatter(self.goal)

    @property
    def before(self) -> Prediction:
        """The prediction for the original image."""
        return self.sample.prediction

    @property
    def after(self) -> Prediction:
        """The prediction for the adversarial image."""
        return self.history[-1].prediction

    @property
    def score(self) -> Score:
        """The goal's metrics for the adversarial image, without any defence."""
        return self.history[-1].score

    @property
    def steps(self) -> int:
        """The number of completed iterations or tries."""
        return self.history[-1].index

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The score, the score after any defence, the perturbation's norms and the costs."""
        perturbation = self.input_perturbation
        defended_score = self.defended.score if self.defended else {}
        return {
            **self.score,
            **{f"{name}{AFTER_DEFENCE_SUFFIX}": value for name, value in defended_score.items()},
            "linf": int(np.abs(perturbation).max()),
            "l2": compute_l2_norm(perturbation),
            "pixels_changed": int(perturbation.any(axis=2).sum()),
            **self.costs,
        }

    @property
    def succeeded(self) -> bool:
        """Whether the goal was reached; after the defence, if the config has one."""
        return bool((self.defended.score if self.defended else self.score).get("fooled"))

    @property
    def is_convincing(self) -> bool:
        """Whether the attack succeeded, with no sign that it only corrected the model's error."""
        if self.defended:
            return self.defended.is_convincing
        return self.goal.is_convincing(self.score, self.after)
