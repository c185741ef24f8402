"""The images that `learn` trains and validates on, each with its goal."""

import hashlib
import math
import pickle
from collections import Counter
from itertools import islice
from typing import BinaryIO, NamedTuple

from advdemo.core.goal import Goal
from advdemo.datasets.frame_source import FrameSource
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.models.model import Model
from advdemo.runner.attack_run import ProgressCallback
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import predict_sample, preprocess_image

MAX_IMAGES = 1000


class TrainingExample(NamedTuple):
    name: str
    pixels: Pixels
    goal: Goal

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]


class TrainingSet:
    """A sequence of distinct examples, pickled in `cache_file` so that memory use is constant."""

    def __init__(self, cache_file: BinaryIO) -> None:
        self._cache_file = cache_file
        self._offsets: list[int] = []
        self._image_digests: list[bytes] = []
        self.skip_counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> TrainingExample:
        self._cache_file.seek(self._offsets[index])
        example: TrainingExample = pickle.load(self._cache_file)
        return example

    @property
    def fingerprint(self) -> str:
        """A SHA-256 hex digest of the preprocessed images, in order."""
        return hashlib.sha256(b"".join(self._image_digests)).hexdigest()

    def load_examples(
        self,
        source: FrameSource,
        model: Model,
        config: AttackConfig,
        progress: ProgressCallback | None,
    ) -> None:
        """Add up to MAX_IMAGES evenly spaced images of `source`, each with its goal.

        Unreadable images, duplicates and images to which the goal does not apply are counted in
        `skip_counts`. Raises InputError if fewer than two remain, and KeyboardInterrupt if
        `progress` returns True.
        """
        stride = math.ceil(len(source) / MAX_IMAGES) or 1
        if surplus := len(source) - math.ceil(len(source) / stride):
            self.skip_counts[f"beyond the {MAX_IMAGES:,} that are used"] = surplus
        last_error = ""
        for name, image in islice(source, 0, None, stride):
            if progress and progress(0, None) is True:
                raise KeyboardInterrupt
            skip_reason = "unreadable"
            try:
                preprocessed = preprocess_image(image, model, size=config.size)
                digest = hashlib.sha256(preprocessed.original.tobytes()).digest()
                # A duplicate in the validation split would inflate the metrics.
                if digest in self._image_digests:
                    self.skip_counts["the same as another"] += 1
                    continue
                skip_reason = "not suited to the goal"
                sample = predict_sample(preprocessed, model)
                goal = sample.task.build_goal(sample, config)
            except InputError as error:
                self.skip_counts[skip_reason] += 1
                last_error = f" Skipped {name}: {error}"
                continue
            self._image_digests.append(digest)
            self._offsets.append(self._cache_file.tell())
            pickle.dump(TrainingExample(name, sample.original, goal), self._cache_file)
        if len(self) < 2:
            raise InputError(
                "learn needs at least 2 distinct images to which the goal applies, "
                f"and found {len(self)}.{last_error}"
            )
