"""Estimates of the memory that a task needs, and the limiter that makes it wait for that."""

import contextlib
import gc
import itertools
import math
import threading
from collections.abc import Iterator

import psutil
import torch
from cachetools import cached
from PIL import Image
from torch import Tensor

from advdemo.core.sample import Sample
from advdemo.models.factory import clear_model_cache
from advdemo.models.model import Model
from advdemo.server.errors import ServerBusyError
from advdemo.utils.allocator import trim_heap

MB = 10**6
# The rest is for allocations without a reservation: small requests and model loading.
RESERVABLE_FRACTION = 0.9
RESERVATION_TIMEOUT_SECONDS = 60
PROBE_SIDE = 128
# Allowances for the backward pass's gradients, and for the attack's own image tensors.
GRADIENT_FACTOR, ATTACK_BYTES_PER_PIXEL = 1.3, 200


def _measure_activation_bytes(model: Model, width: int, height: int) -> int:
    """Return the bytes saved for the backward pass, plus a loss's copies of the output."""
    # Holding each storage prevents its address from being reused.
    storages: dict[int, torch.UntypedStorage] = {}

    def record_storage(tensor: Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(record_storage, lambda _: _):
        output = model(torch.zeros(1, 3, height, width, requires_grad=True))
    for weight in itertools.chain(model.parameters(), model.buffers()):
        storages.pop(weight.untyped_storage().data_ptr(), None)
    return int(sum(storage.nbytes() for storage in storages.values()) + 5 * output.nbytes)


@cached({}, key=lambda model: model.name)
def _measure_bytes_per_pixel(model: Model) -> float:
    if not model.stride:
        width, height = model.prepare(Image.new("RGB", (PROBE_SIDE, PROBE_SIDE))).size
        return _measure_activation_bytes(model, width, height) / (width * height)
    side = model.stride * math.ceil(PROBE_SIDE / model.stride)
    # The difference excludes memory that does not grow with the image.
    double_width_bytes = _measure_activation_bytes(model, 2 * side, side)
    return (double_width_bytes - _measure_activation_bytes(model, side, side)) / side**2


def estimate_step_bytes(model: Model, pixel_count: int) -> int:
    """Estimate the peak of a forward and backward pass. The first call runs `model` on a probe."""
    bytes_per_pixel = GRADIENT_FACTOR * _measure_bytes_per_pixel(model) + ATTACK_BYTES_PER_PIXEL
    return int(pixel_count * bytes_per_pixel)


def estimate_forward_bytes(model: Model, pixel_count: int) -> int:
    return estimate_step_bytes(model, pixel_count) // 2


def estimate_resident_bytes(sample: Sample) -> int:
    """Estimate what a job holds between steps: a full history, a few iterates and their logits."""
    return 100 * sample.original.size + 5 * sample.logits.nbytes


class MemoryLimiter:
    """Blocks a task until its estimated memory fits beside the process's RSS and other tasks."""

    def __init__(self, limit_megabytes: int) -> None:
        self._capacity_bytes = limit_megabytes * MB * RESERVABLE_FRACTION
        self._process = psutil.Process()
        self._condition = threading.Condition()
        self._bytes_by_thread: dict[int, int] = {}
        self._idle_rss = 0

    def _can_fit(self, size: int) -> bool:
        """Return whether `size` more bytes fit beside the RSS and the current reservations."""
        rss = self._process.memory_info().rss
        if not self._bytes_by_thread:
            self._idle_rss = rss
        # Running tasks may not have reached their peaks yet.
        expected_rss = max(rss, self._idle_rss + sum(self._bytes_by_thread.values()))
        return expected_rss + size <= self._capacity_bytes

    def _try_to_fit(self, size: int) -> bool:
        """Return whether `size` bytes fit, after freeing memory if necessary."""
        if self._can_fit(size):
            return True
        trim_heap()
        if self._bytes_by_thread or self._can_fit(size):
            return self._can_fit(size)
        clear_model_cache()
        gc.collect()
        trim_heap()
        if not self._can_fit(size):
            remedy = "lower the size, or try again later"
            raise ServerBusyError("The server is short of memory", remedy)
        return True

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Hold `size` bytes, or raise ServerBusyError. A nested reservation adds nothing."""
        if threading.get_ident() in self._bytes_by_thread:
            yield
            return
        with self._condition:
            if not self._condition.wait_for(
                lambda: self._try_to_fit(size), RESERVATION_TIMEOUT_SECONDS
            ):
                raise ServerBusyError("The server is short of memory")
            self._bytes_by_thread[threading.get_ident()] = size
        try:
            yield
        finally:
            with self._condition:
                del self._bytes_by_thread[threading.get_ident()]
                self._condition.notify_all()
