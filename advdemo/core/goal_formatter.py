"""The text, chart series and overlays that describe a goal's outcome."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from advdemo.core.goal import Goal, Score
from advdemo.core.overlay import Overlay
from advdemo.core.prediction import Prediction

GoalType = TypeVar("GoalType", bound=Goal)


@dataclass(frozen=True)
class GoalFormatter(ABC, Generic[GoalType]):
    """Presents one goal to a reader. `Task.build_formatter` selects the subclass."""

    goal: GoalType

    @abstractmethod
    def format_headline(self, score: Score, after: Prediction) -> str:
        """Return the verdict, without the perturbation's norm or a full stop."""

    @abstractmethod
    def format_summary(self, score: Score, after: Prediction, prefix: str = "") -> str:
        """Return the outcome in a few words, with `prefix` (such as "about ") before its number."""

    def format_defence_summary(self, score: Score, after: Prediction) -> str:
        """Return a few words on whether the attack still works after a defence."""
        return self.format_summary(score, after)

    @abstractmethod
    def format_clean_agreement(self, defended: Prediction) -> str:
        """Describe how much of the clean prediction a defence leaves unchanged."""

    @property
    def success_label(self) -> str:
        """The word after the success fraction in a legend, as in "90% erased"."""
        return self.goal.main_metric

    def get_sweep_series(self, scores: Sequence[Score]) -> dict[str, list[float]]:
        """Return the values to plot against ε, by series name."""
        name = self.goal.main_metric
        return {name: [score[name] for score in scores]}

    def get_history_series(
        self, scores: Sequence[Score], predictions: Sequence[Prediction]
    ) -> dict[str, list[float]]:
        """Return the values to plot against the step, by series name."""
        return self.get_sweep_series(scores)

    @property
    @abstractmethod
    def target_overlay(self) -> Overlay:
        """The prediction that the attack aims for, or moves away from."""

    @property
    def target_title(self) -> str:
        """The heading of the panel that shows `target_overlay`."""
        return "What the attack wants"

    def build_overlay(self, prediction: Prediction) -> Overlay:
        """Return the prediction's overlay, with what changed and what is left to erase marked."""
        return prediction.overlay
