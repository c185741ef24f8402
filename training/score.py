"""Print a bundled model's per-class IoU on one split of CamVid.

python -m training.score CAMVID_DIRECTORY test
"""

import argparse
from pathlib import Path

from advdemo.models.devices import select_device
from advdemo.models.factory import load_model
from advdemo.models.registry import DEFAULT_MODEL
from training.data import load_split
from training.objective import compute_class_ious

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid_directory", type=Path)
    parser.add_argument("split", choices=["train", "val", "test"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    model = load_model(arguments.model).to(select_device())
    ious = compute_class_ious(
        model, load_split(arguments.camvid_directory, arguments.split), select_device()
    )
    for name, iou in zip([*model.classes, "mean"], [*ious, ious.mean()], strict=True):
        print(f"{name:<12}{iou:.1f}")
