"""Estimates of how long an attack step takes."""

import math
import time
from collections.abc import Callable, Hashable

from cachetools import LRUCache

from advdemo.core.sample import Sample
from advdemo.models.acceleration.engine import estimate_query_cost
from advdemo.models.model import Model
from advdemo.runner.config import AttackConfig

FORWARD_PASSES_PER_GRADIENT = 2
WARM_UP_SECONDS = 0.1


def _get_similar_job_key(config: AttackConfig, pixel_count: int) -> Hashable:
    # The size is bucketed by powers of two, because overhead dominates on small images.
    return config.model, config.method, config.against, pixel_count.bit_length()


class DurationEstimator:
    """Predicts step times from the latest similar job, or else from the model's forward pass."""

    def __init__(self) -> None:
        self._forward_seconds_per_pixel: dict[str, float] = {}
        self._passes_per_query: dict[str, float] = {}
        self._step_seconds_per_pixel = LRUCache[Hashable, float](1000)

    def has_timed(self, model: Model) -> bool:
        return model.name in self._forward_seconds_per_pixel

    def time_forward_pass(self, model: Model, predict: Callable[[], Sample]) -> Sample:
        """Return `predict()` and record its duration. It is repeated while a new model warms up."""
        is_warm = self.has_timed(model)
        deadline = time.monotonic() + WARM_UP_SECONDS
        self._passes_per_query[model.name] = estimate_query_cost(model)
        if not is_warm:
            predict()
        while True:
            wall_start, cpu_start = time.monotonic(), time.thread_time()
            sample = predict()
            # Other processes inflate the wall clock, and the thread clock can be coarse.
            seconds = max((time.monotonic() - wall_start) / 4, time.thread_time() - cpu_start)
            fastest = self._forward_seconds_per_pixel.get(model.name, math.inf)
            seconds_per_pixel = seconds / math.prod(sample.size)
            self._forward_seconds_per_pixel[model.name] = min(fastest, seconds_per_pixel)
            if is_warm or time.monotonic() > deadline:
                return sample

    def record_step_seconds(self, config: AttackConfig, pixel_count: int, seconds: float) -> None:
        self._step_seconds_per_pixel[_get_similar_job_key(config, pixel_count)] = (
            seconds / pixel_count
        )

    def estimate_step_seconds(self, config: AttackConfig, pixel_count: int) -> float:
        """Return the seconds that one step takes on an idle server."""
        pass_count = self._passes_per_query.get(config.model, 1)
        if config.attack_spec.steps.uses_gradients:
            pass_count = FORWARD_PASSES_PER_GRADIENT
        default = pass_count * self._forward_seconds_per_pixel.get(config.model, 1e-6)
        key = _get_similar_job_key(config, pixel_count)
        return pixel_count * self._step_seconds_per_pixel.get(key, default)
