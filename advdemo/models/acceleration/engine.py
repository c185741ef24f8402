"""Selection and caching of the backends that compute an attack's gradients and queries."""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch
from cachetools import cached
from torch import Tensor, nn

from advdemo.models import devices
from advdemo.models.acceleration import model_transforms
from advdemo.models.acceleration.checksum import compute_checksum
from advdemo.models.acceleration.model_transforms import accepts_any_size
from advdemo.models.acceleration.winograd import count_winograd_elements
from advdemo.models.model import Model
from advdemo.models.registry import MODELS

Forward = Callable[[Tensor], Tensor]
Backend = Literal["reference", "plain", "folded", "cpu", "bfloat16", "onnx"]
# Below this parameter count, time goes to per-layer overhead rather than to arithmetic.
MIN_LARGE_PARAMETER_COUNT = 10_000_000
# A run within these counts ends before an optimised copy amortises its build time.
SHORT_RUN_GRADIENT_CALLS = 3
SHORT_RUN_QUERIES = 150
SHORT_RUN_QUERIES_ANY_SIZE = 6
ACCELERATION_VARIABLE = "ADVDEMO_ACCELERATION"


def is_acceleration_enabled() -> bool:
    return os.environ.get(ACCELERATION_VARIABLE, "").casefold() not in ("off", "0", "false", "no")


@cached(weakref.WeakKeyDictionary(), key=lambda model: model)
def _count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _is_small_model(model: Model) -> bool:
    return _count_parameters(model) < MIN_LARGE_PARAMETER_COUNT


def estimate_model_bytes(model: Model) -> int:
    """Estimate the memory of `model` together with its optimised copies."""
    kernel_elements = count_winograd_elements(model) if accepts_any_size(model) else 0
    return 4 * (3 * _count_parameters(model) + kernel_elements)


def _build_levels_forward(model: Model) -> Forward:
    """Return a function that runs `model` on levels of 0–255, and returns float32 logits."""
    return lambda levels: model(levels / 255).float()


# Tensors created in inference mode could not be used for a later run's gradients.
@torch.inference_mode(False)
def _build_backend(backend: Backend, reference: Model, levels: Tensor) -> Forward:
    """Build `backend`'s copy of `reference` for inputs like `levels`, and return its forward."""
    image = levels[:1].detach().cpu() / 255
    if backend == "onnx":
        from advdemo.models.acceleration.onnx_runtime import build_onnx_forward

        return build_onnx_forward(reference, image)
    if backend == "plain":
        model = model_transforms.build_plain_copy(reference)
    elif backend == "folded":
        model = model_transforms.build_folded_copy(reference, image)
    elif backend == "bfloat16":
        model = model_transforms.build_bfloat16_copy(reference, image)
    else:
        model = model_transforms.build_cpu_copy(reference, image)
    return _build_levels_forward(model.to(levels.device))


@dataclass
class _BackendCache:
    """The backends built so far for the model state with `checksum`, shared by all runs."""

    checksum: str
    forwards: dict[tuple[Backend, torch.device], Forward] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_backend_caches: weakref.WeakKeyDictionary[Model, _BackendCache] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Engine:
    """Runs a model for one attack: N×C×H×W levels of 0–255 to float32 logits, both on `device`."""

    reference: Model
    device: torch.device
    gradient_backend: Backend
    query_backend: Backend

    @property
    def is_exact(self) -> bool:
        """Whether both gradients and queries run on the reference model itself."""
        return self.gradient_backend == self.query_backend == "reference"

    @property
    def has_spare_cores(self) -> bool:
        """Whether two concurrent queries take no longer than one."""
        return self.query_backend == "onnx" and torch.get_num_threads() > 1

    def forward(self, levels: Tensor) -> Tensor:
        """Return differentiable logits from the gradient backend."""
        return self._run_backend(self.gradient_backend, levels)

    @torch.no_grad()
    def query(self, levels: Tensor) -> Tensor:
        """Return logits, without gradients, from the query backend."""
        return self._run_backend(self.query_backend, levels.detach())

    def _run_backend(self, backend: Backend, levels: Tensor) -> Tensor:
        """Return `backend`'s logits for `levels`."""
        forward = self._get_forward(backend, levels)
        if self.device.type == "cpu":
            return forward(levels)
        return devices.run_on_gpu(forward, levels, self.device)

    @cached_property
    def _backend_cache(self) -> _BackendCache:
        """The reference model's built backends, discarded if it changed since they were built."""
        checksum = compute_checksum(self.reference)
        cache = _backend_caches.get(self.reference)
        if cache is None or cache.checksum != checksum:
            cache = _backend_caches[self.reference] = _BackendCache(checksum)
        return cache

    def _get_forward(self, backend: Backend, levels: Tensor) -> Forward:
        """Return `backend`'s forward function, built on first use for inputs like `levels`."""
        if backend == "reference":
            return _build_levels_forward(self.reference)
        cache = self._backend_cache
        key = backend, self.device
        with cache.lock:
            if key not in cache.forwards:
                cache.forwards[key] = _build_backend(backend, self.reference, levels)
            return cache.forwards[key]


def _is_exported(model: Model) -> bool:
    """Return whether `model` can be exported to ONNX, which requires a fixed input size."""
    return not accepts_any_size(model)


def supports_batching(model: Model) -> bool:
    """Return True for a small, registered, fixed-size model, if acceleration is enabled.

    Custom models are excluded because their output may depend on the other images in a batch.
    """
    is_eligible = model.name in MODELS and _is_small_model(model) and not accepts_any_size(model)
    return is_eligible and is_acceleration_enabled()


def _select_backends(
    model: Model, device: torch.device, is_short_run: bool
) -> tuple[Backend, Backend]:
    """Return the backend for gradients and the backend for queries."""
    if device.type != "cpu":
        return ("folded", "folded") if is_acceleration_enabled() else ("plain", "plain")
    if is_short_run or not is_acceleration_enabled():
        return "reference", "reference"
    # Only registered models are known to export to ONNX and to tolerate bfloat16.
    if model.name not in MODELS:
        return "cpu", "cpu"
    # Queries never use bfloat16, whose rounding error exceeds the effect of one pixel.
    uses_bfloat16 = devices.has_fast_bfloat16() and not _is_small_model(model)
    return "bfloat16" if uses_bfloat16 else "cpu", "onnx" if _is_exported(model) else "cpu"


def select_engine(model: Model, *, gradient_calls: int = 0, queries: int = 0) -> Engine:
    """Return the fastest engine for a run with the planned `gradient_calls` and `queries`.

    The choice ignores which backends are already built, so that results are reproducible.
    """
    max_queries = SHORT_RUN_QUERIES_ANY_SIZE if accepts_any_size(model) else SHORT_RUN_QUERIES
    is_short_run = gradient_calls <= SHORT_RUN_GRADIENT_CALLS and queries <= max_queries
    device = devices.select_device()
    gradient_backend, query_backend = _select_backends(model, device, is_short_run)
    return Engine(model, device, gradient_backend, query_backend)


def estimate_query_cost(model: Model) -> float:
    """Estimate the time of one query in a long run, relative to a reference forward pass."""
    if select_engine(model, queries=SHORT_RUN_QUERIES + 1).query_backend != "onnx":
        return 1
    return 0.3 if _is_small_model(model) else 0.6


def warm_up_engine(model: Model, levels: Tensor) -> None:
    """Build in advance the backends that a long run on inputs like `levels` is likely to use."""
    engine = select_engine(model, gradient_calls=SHORT_RUN_GRADIENT_CALLS + 1)
    engine._get_forward(engine.gradient_backend, levels.to(engine.device))
    # Exporting a large network would delay a first run that makes no queries.
    if engine.query_backend == "onnx" and _is_small_model(model):
        engine._get_forward("onnx", levels)
