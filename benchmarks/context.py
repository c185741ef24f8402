"""The data and the cache that each benchmark receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from advdemo.models import camvid
from benchmarks.result_cache import ResultCache

T = TypeVar("T")


def sample_evenly(items: list[T], max_count: int) -> list[T]:
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


@dataclass(frozen=True)
class Context:
    camvid_directory: Path
    imagenet_directory: Path
    cache: ResultCache
    max_cases: int | None = None
    selection_directories: Sequence[Path] = ()
    """Images for `model_selection`, one category in each directory."""

    def limit_cases(self, cases: list[T]) -> list[T]:
        """Return at most `max_cases` evenly spaced cases. Baselines' tuning sets skip this."""
        return sample_evenly(cases, self.max_cases or len(cases))

    def list_camvid_test_images(self) -> list[Path]:
        return [image_path for image_path, _ in camvid.list_frames(self.camvid_directory, "test")]

    def list_imagenet_images(self) -> list[Path]:
        return sorted(self.imagenet_directory.glob("*.jpg"))

    def list_imagenet_tuning_images(self) -> list[Path]:
        return self.list_imagenet_images()[::2]

    def list_imagenet_test_images(self) -> list[Path]:
        return self.list_imagenet_images()[1::2]
