"""Detection of stochastic models, and isolation of the global random number generators."""

import pickle
import random
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from advdemo.errors import InputError
from advdemo.models.model import Model

# Stochastic depth often gives the same output twice, so two passes are not always enough.
MAX_PASS_COUNT = 50
# Relative to the largest logit. Parallel reductions may round differently in each pass.
TOLERANCE = 1e-5

_verified_models: weakref.WeakSet[Model] = weakref.WeakSet()


class RandomModelError(InputError):
    """The model gives different outputs for the same image."""


@contextmanager
def preserve_rng_state(device: torch.device | None = None) -> Iterator[None]:
    """Restore the global generators of torch (the CPU's and `device`'s), NumPy and `random`."""
    device = device or torch.device("cpu")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _serialize_rng_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


@torch.no_grad()
def is_deterministic(model: Model, images: Tensor) -> bool:
    """Return whether repeated forward passes on `images`, N×C×H×W in [0, 1], agree.

    Runs two passes, or up to MAX_PASS_COUNT if the model draws from a global generator.
    """
    with preserve_rng_state():
        initial_state = _serialize_rng_state()
        expected = model(images).clone()
        tolerance = TOLERANCE * expected.nan_to_num(0, 0, 0).abs().max().item()
        pass_count = 2 if _serialize_rng_state() == initial_state else MAX_PASS_COUNT
        return all(
            torch.allclose(model(images), expected, rtol=0, atol=tolerance, equal_nan=True)
            for _ in range(pass_count - 1)
        )


def check_deterministic(model: Model, images: Tensor) -> None:
    """Raise RandomModelError if the model's output for `images`, N×C×H×W in [0, 1], is random.

    Skips a cached model, and one that has passed since its last `reset_determinism_check`.
    """
    if model.is_shared or model in _verified_models:
        return
    if not is_deterministic(model, images):
        raise RandomModelError(
            f"{model.name} is random: it gives different outputs for the same image in eval mode, "
            "so a changed prediction would not show that an attack worked. Disable its dropout "
            "and noise layers; F.dropout needs training=self.training."
        )
    _verified_models.add(model)


def reset_determinism_check(model: Model) -> None:
    """Make the next `check_deterministic` run again, as the caller may have modified `model`."""
    _verified_models.discard(model)
