"""A model's decoded output for one image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from advdemo.core.overlay import Labels, Overlay
from advdemo.imaging.io import Pixels
from advdemo.utils.formatting import format_percent


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(ABC):
    """The base class of each task's prediction."""

    max_listed_classes: ClassVar[int | None] = None

    class_names: Sequence[str]
    """All of the model's classes."""
    labels: Labels
    """Class indices: H×W of a segmenter, 1×1 of a classifier, one for each box of a detector."""
    confidence: Pixels
    """Each label's probability, in whole percent, rounded down."""
    shares: NDArray[np.float64]
    """For each class: its fraction of the area, its probability, or its highest box confidence."""

    @property
    def classes(self) -> dict[str, float]:
        """The nonzero `shares` by class name, largest first, at most `max_listed_classes`."""
        order = np.argsort(-self.shares, kind="stable")[: np.count_nonzero(self.shares)]
        return {
            self.class_names[index]: float(self.shares[index])
            for index in order[: self.max_listed_classes]
        }

    @property
    def prominence(self) -> dict[str, float]:
        """Area fraction times confidence, by class name; empty if the task does not localise."""
        return {}

    @property
    def class_summaries(self) -> dict[str, str]:
        """A short label for each of `classes`, such as "cat 90%", by class name."""
        return {name: f"{name} {format_percent(value)}" for name, value in self.classes.items()}

    @property
    def caption(self) -> str:
        """The prediction as short text for a table cell; by default the top class's name."""
        return next(iter(self.classes), "nothing")

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape that must be equal for two predictions to be comparable."""
        return self.labels.shape

    @property
    @abstractmethod
    def overlay(self) -> Overlay:
        """The layers that draw this prediction."""

    def __repr__(self) -> str:
        return f"<Prediction: {', '.join(self.class_summaries.values()) or 'nothing'}>"
