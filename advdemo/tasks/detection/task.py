"""Object detection: labelled boxes."""

from types import MappingProxyType

import numpy as np
from torch import Tensor

from advdemo.core.goal import Goal
from advdemo.core.options import Options
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample, Task
from advdemo.errors import InputError
from advdemo.imaging.io import Mask
from advdemo.imaging.resize import Size
from advdemo.models.model import Model
from advdemo.tasks import erasure_goal
from advdemo.tasks.detection.boxes import Boxes, Detections, require_detections
from advdemo.tasks.detection.formatters import BoxErasureFormatter, UntargetedDetectionFormatter
from advdemo.tasks.detection.goals import BoxErasureGoal, UntargetedDetectionGoal


def _select_box_at(detections: Detections, point: tuple[int, int], label: int | None) -> Boxes:
    """Return the visible box that contains `point`, or no box.

    Of several, prefer class `label`, then a confident box over a faint one, then the smallest.
    """
    boxes = detections.visible_boxes
    centre = np.add(point, 0.5)
    boxes = boxes[((boxes.corners[:, :2] <= centre) & (centre <= boxes.corners[:, 2:])).all(axis=1)]
    return boxes[np.lexsort((boxes.areas, boxes.is_faint, boxes.labels != label))[:1]]


def _rasterize_boxes(boxes: Boxes, size: Size) -> Mask:
    """Return the H×W mask of the pixels inside any of `boxes`."""
    mask = np.zeros(size[::-1], bool)
    for left, top, right, bottom in boxes.corners:
        mask[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = True
    return mask


class Detection(Task):
    model_noun = "detector"
    options = erasure_goal.ERASURE_OPTIONS
    formatters = MappingProxyType(
        {UntargetedDetectionGoal: UntargetedDetectionFormatter, BoxErasureGoal: BoxErasureFormatter}
    )
    default_options = MappingProxyType({"method": "precise", "epsilon": 8, "iterations": 30})

    def decode_prediction(self, logits: Tensor, model: Model, size: Size) -> Prediction:
        return Detections.from_boxes(Boxes.decode(logits, size), model.classes, size)

    def build_goal(self, sample: Sample, options: Options) -> Goal:
        before = require_detections(sample.prediction)
        if not options.is_erasure:
            if not before.classes:
                raise InputError("The model finds nothing here; choose another photo or model.")
            return UntargetedDetectionGoal(before)
        erased_class, target_class = erasure_goal.resolve_erasure_classes(sample, options)
        boxes = before.all_boxes.select_class(erased_class)
        if options.at is not None:
            boxes = boxes[boxes.find_matches(_select_box_at(before, options.at, erased_class))]
        return BoxErasureGoal(
            before=before,
            erased_class=erased_class,
            target_class=target_class,
            is_single_object=options.at is not None,
            boxes_to_erase=boxes,
            object_mask=_rasterize_boxes(boxes, sample.size),
        )

    def list_metric_names(self, options: Options) -> tuple[str, ...]:
        names = erasure_goal.list_metric_names(options)
        return (*names, "invented") if options.is_erasure else names

    def get_class_at(self, sample: Sample, point: tuple[int, int], expected: str | None) -> str:
        names = sample.model.classes
        label = None if expected is None else names.index(expected)
        boxes = _select_box_at(require_detections(sample.prediction), point, label)
        if not boxes:
            x, y = point
            raise InputError(f"The model finds no object at {x},{y}; point at a box.")
        return names[boxes.labels[0]]
