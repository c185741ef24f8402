"""Semantic segmentation: a label for each pixel."""

from types import MappingProxyType

import numpy as np
from scipy import ndimage
from torch import Tensor

from advdemo.core.goal import Goal
from advdemo.core.options import LossName, Options
from advdemo.core.overlay import NO_LABEL, Labels, Overlay
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample, Task, to_label_map
from advdemo.datasets.label_images import LabelSource, read_labels
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.tasks import erasure_goal
from advdemo.tasks.segmentation.formatters import (
    PixelErasureFormatter,
    UntargetedSegmentationFormatter,
)
from advdemo.tasks.segmentation.goals import (
    PixelErasureGoal,
    UntargetedSegmentationGoal,
    predict_labels,
    select_connected_components,
)


class SegmentationPrediction(Prediction):
    @property
    def prominence(self) -> dict[str, float]:
        """Each class's area times confidence, as a fraction of the image; empty for one class."""
        if len(self.classes) == 1:  # A class that fills the image cannot be erased.
            return {}
        sums = np.bincount(self.labels.ravel(), self.confidence.ravel() / (100 * self.labels.size))
        return {self.class_names[label]: float(sums[label]) for label in sums.nonzero()[0].tolist()}

    @property
    def overlay(self) -> Overlay:
        return Overlay(labels=self.labels, confidence=self.confidence)


def _get_source_labels(sample: Sample) -> Labels:
    """Return the sample's ground truth if it has one, else its predicted labels."""
    if sample.ground_truth is None:
        return sample.prediction.labels
    return to_label_map(sample.ground_truth)


def _build_erasure_goal(sample: Sample, options: Options) -> PixelErasureGoal:
    """Return the goal of erasing `options.erase`, or its object at `options.at`.

    The erased pixels' target is `options.into`, or else the nearest other label.
    """
    erased_class, target_class = erasure_goal.resolve_erasure_classes(sample, options)
    labels = _get_source_labels(sample)
    object_mask = sample.prediction.labels == erased_class
    relabel_mask = labels == erased_class
    if not relabel_mask.any():
        raise InputError(
            f"The labels hold no {options.erase}; choose another class or leave them out."
        )
    if options.at is not None:
        seed = np.zeros_like(object_mask)
        seed[options.at[::-1]] = True
        object_mask = select_connected_components(object_mask, seed)
        relabel_mask = select_connected_components(relabel_mask, object_mask)
    is_other_class = (labels != erased_class) & (labels != NO_LABEL)
    if object_mask.all() or not is_other_class.any():
        raise InputError(
            f"{options.erase} fills the whole picture, so nothing can take its place; "
            "use a photo that also shows something else."
        )
    if target_class is None:
        nearest = ndimage.distance_transform_edt(
            ~is_other_class, return_distances=False, return_indices=True
        )
        target_labels = np.where(relabel_mask, labels[tuple(nearest)], labels)
    else:
        target_labels = np.where(relabel_mask, target_class, labels)
    return PixelErasureGoal(
        before=sample.prediction,
        erased_class=erased_class,
        target_class=target_class,
        is_single_object=options.at is not None,
        labels=target_labels,
        object_mask=object_mask,
    )


class Segmentation(Task):
    model_noun = "segmenter"
    options = erasure_goal.ERASURE_OPTIONS
    goal_type = PixelErasureGoal
    formatters = MappingProxyType(
        {
            UntargetedSegmentationGoal: UntargetedSegmentationFormatter,
            PixelErasureGoal: PixelErasureFormatter,
        }
    )
    uses_label_images = True
    default_options = MappingProxyType({"method": "precise", "epsilon": 8, "iterations": 30})

    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        """Return each pixel's top class and its confidence, and each class's area."""
        labels = predict_labels(logits)
        confidence = (100 * logits[0].softmax(dim=0).amax(dim=0)).byte().cpu().numpy()
        areas = np.bincount(labels.ravel(), minlength=len(model.classes))
        return SegmentationPrediction(model.classes, labels, confidence, areas / labels.size)

    def build_goal(self, sample: Sample, options: Options) -> Goal:
        if options.is_erasure:
            return _build_erasure_goal(sample, options)
        labels = _get_source_labels(sample)
        if (labels == NO_LABEL).all():
            raise InputError("Every label is undefined; give other labels or leave them out.")
        return UntargetedSegmentationGoal(sample.prediction, labels)

    def list_metric_names(self, options: Options) -> tuple[str, ...]:
        """Return the erasure metrics, or "fooled" and "changed" for an untargeted attack."""
        return erasure_goal.list_metric_names(options)

    def get_default_loss(self, options: Options) -> LossName:
        """Return "mse" for an erasure, and "cross-entropy" otherwise."""
        return "mse" if options.is_erasure else "cross-entropy"

    def get_class_at(self, sample: Sample, point: tuple[int, int], expected: str | None) -> str:
        return sample.model.classes[int(sample.prediction.labels[point[::-1]])]

    def read_labels(
        self, source: LabelSource, model: Model, source_size: Size, working_size: Size
    ) -> Pixels:
        return read_labels(source, model, source_size, working_size)
