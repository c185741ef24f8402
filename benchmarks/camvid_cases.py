"""The CamVid erasure cases that several benchmarks share."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from advdemo.imaging.io import Pixels
from advdemo.models import camvid
from benchmarks.context import Context

ERASED_CLASSES = ("Car", "Pedestrian", "Bicyclist")
MIN_LABELLED_PIXELS = 400
# Height and width. Small, because ALMA prox takes 500 steps.
CENTRED_CROP_SIZE = np.array([192, 256])


@dataclass(frozen=True)
class ErasureCase:
    name: str
    image: Pixels
    class_name: str
    centre: np.ndarray
    """Median row and column of the class in the uncropped frame."""

    def crop_around_object(self) -> "ErasureCase":
        size = CENTRED_CROP_SIZE
        top, left = (self.centre - size // 2).clip(0, self.image.shape[:2] - size)
        image = self.image[top : top + size[0], left : left + size[1]]
        return replace(self, name=f"{self.name} centred crop", image=image)

    def crop_and_mirror(self, rng: np.random.Generator) -> "ErasureCase":
        """Return a mirrored crop of 60–95% of each side, with the object off centre."""
        frame_size = np.array(self.image.shape[:2])
        size = (frame_size * rng.uniform(0.6, 0.95, 2)).astype(int)
        top_left = (self.centre - size * rng.uniform(0.2, 0.8, 2)).astype(int)
        top, left = top_left.clip(0, frame_size - size)
        image = self.image[top : top + size[0], left : left + size[1]][:, ::-1].copy()
        return replace(self, name=f"{self.name} random crop", image=image)


def select_cases(camvid_directory: Path, split: str, count_per_class: int) -> list[ErasureCase]:
    """Return, for each of ERASED_CLASSES, frames at even quantiles of its labelled area."""
    label_maps = {
        image_path: np.asarray(Image.open(label_path))
        for image_path, label_path in camvid.list_frames(camvid_directory, split)
    }
    cases = []
    for class_name in ERASED_CLASSES:
        class_index = camvid.CLASSES.index(class_name)
        areas = {path: int((labels == class_index).sum()) for path, labels in label_maps.items()}
        paths = [path for path, area in areas.items() if area >= MIN_LABELLED_PIXELS]
        paths.sort(key=areas.__getitem__)
        for index in range(count_per_class):
            path = paths[int((index + 0.5) / count_per_class * len(paths))]
            centre = np.median(np.argwhere(label_maps[path] == class_index), axis=0).astype(int)
            image = np.array(Image.open(path))
            cases.append(ErasureCase(f"{path.stem} {class_name}", image, class_name, centre))
    return cases


def select_test_cases(context: Context, count_per_class: int) -> list[ErasureCase]:
    return context.limit_cases(select_cases(context.camvid_directory, "test", count_per_class))
