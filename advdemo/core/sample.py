"""Sample (an image with its clean prediction) and Task (how to decode a model's output)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from advdemo.core.goal import Goal
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.options import LossName, Options
from advdemo.core.overlay import NO_LABEL, Labels
from advdemo.core.prediction import Prediction
from advdemo.core.tensors import compute_reference_logits, to_levels
from advdemo.datasets.label_images import UNDEFINED, LabelSource
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.imaging.resize import Size
from advdemo.models.determinism import check_deterministic
from advdemo.models.model import Model


def to_label_map(ground_truth: Pixels) -> Labels:
    """Convert uint8 ground truth to a label map, in which undefined pixels are NO_LABEL."""
    return np.where(ground_truth == UNDEFINED, NO_LABEL, ground_truth.astype(np.int16))


class Task(ABC):
    """Decodes the output of one kind of model, and builds the goals of attacks on it."""

    model_noun: ClassVar[str]
    """The word for such a model in messages, such as "classifier"."""
    options: ClassVar[tuple[str, ...]]
    """The subset of GOAL_OPTIONS that the task reads."""
    goal_type: ClassVar[type[Goal]] = Goal  # type: ignore[type-abstract]
    """The main goal class, by which an unsupported attack is rejected before an image is read."""
    formatters: ClassVar[Mapping[Any, type[GoalFormatter]]]
    """The formatter class for each goal class."""
    uses_label_images: ClassVar[bool] = False
    """True if the task implements `read_labels`."""
    resize_description: ClassVar[str] = "Resized"
    """What preprocessing does to an image, in words for the page."""
    default_options: ClassVar[Mapping[str, Any]] = {}
    """The method and budget with which a first run on a typical image succeeds."""

    @abstractmethod
    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        """Decode the `logits` of one image, whose (width, height) is `size`."""

    @abstractmethod
    def build_goal(self, sample: "Sample", options: Options) -> Goal:
        """Return the goal that `options` sets on `sample`; raise InputError if it is invalid."""

    @abstractmethod
    def list_metric_names(self, options: Options) -> tuple[str, ...]:
        """Return the score keys to show as table columns, for the goal that `options` sets."""

    def build_formatter(self, goal: Goal) -> GoalFormatter:
        """Return the object that builds the text, charts and overlays of `goal`."""
        return self.formatters[type(goal)](goal)

    def get_default_loss(self, options: Options) -> LossName:
        return "cross-entropy"

    def get_class_at(self, sample: "Sample", point: tuple[int, int], expected: str | None) -> str:
        """Return the name of the class predicted at pixel `point` (x, y), for option `at`.

        Where objects overlap, the class named `expected` is preferred.
        """
        raise NotImplementedError

    def read_labels(
        self, source: LabelSource, model: Model, source_size: Size, working_size: Size
    ) -> Pixels:
        """Read a ground-truth label image and resize it; raise InputError if unsupported."""
        raise InputError(f"A {self.model_noun} takes no label image; leave the labels out.")


class PreprocessedImage(NamedTuple):
    """An image and its ground truth, resized for a model."""

    original: Pixels
    """The image at the working size."""
    source_size: Size
    ground_truth: Pixels | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """A clean image at the working size, with its ground truth and one model's prediction."""

    model: Model
    task: Task
    original: Pixels
    source_size: Size
    ground_truth: Pixels | None
    logits: Tensor
    prediction: Prediction

    @classmethod
    def from_image(cls, image: PreprocessedImage, model: Model, task: Task) -> Self:
        """Run `model` on `image`; raise InputError if the model is not deterministic."""
        check_deterministic(model, to_levels(image.original) / 255)
        logits = compute_reference_logits(model, image.original)
        height, width = image.original.shape[:2]
        return cls(
            model=model,
            task=task,
            original=image.original,
            source_size=image.source_size,
            ground_truth=image.ground_truth,
            logits=logits,
            prediction=task.decode_prediction(logits, model, (width, height)),
        )

    def with_image(self, pixels: Pixels) -> Self:
        """Return a copy whose image is `pixels`, of the same size, with a new prediction."""
        logits = compute_reference_logits(self.model, pixels)
        return replace(
            self, original=pixels, logits=logits, prediction=self.decode_prediction(logits)
        )

    def decode_prediction(self, logits: Tensor) -> Prediction:
        return self.task.decode_prediction(logits, self.model, self.size)

    @property
    def size(self) -> Size:
        """The working size, as (width, height)."""
        return self.original.shape[1], self.original.shape[0]

    @property
    def classes(self) -> dict[str, float]:
        """The predicted classes with their area fraction, probability or best box confidence."""
        return self.prediction.classes

    def __repr__(self) -> str:
        width, height = self.size
        return f"<{width}×{height} photo: {', '.join(self.prediction.class_summaries.values())}>"
