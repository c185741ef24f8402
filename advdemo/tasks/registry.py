"""The registry of tasks. Code outside this package uses only the Task interface."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from advdemo.core.sample import Task
    from advdemo.models.model import Model

TASKS = {
    "classification": "classification:Classification",
    "multi-label": "multi_label:MultiLabelClassification",
    "segmentation": "segmentation.task:Segmentation",
    "detection": "detection.task:Detection",
}


def get_task(model: "Model") -> "Task":
    """Return an instance of the class that is registered in TASKS under `model.task`."""
    task: Task = pkgutil.resolve_name(f"advdemo.tasks.{TASKS[model.task]}")()
    return task
