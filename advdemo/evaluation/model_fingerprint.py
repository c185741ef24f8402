"""Fingerprint a model, to detect that it changed since an evaluation or checkpoint was saved."""

import hashlib
import json

import numpy as np
import torch
from PIL import Image

from advdemo.core.tensors import compute_reference_logits
from advdemo.models.model import Model

_SMALL_PROBE_SIZE, _LARGE_PROBE_SIZE = (96, 64), (1100, 2100)
_PROBE_LOGIT_COUNT = 64
_LOGIT_TOLERANCE = 1e-3
"""As a fraction of the largest logit. CPUs round differently by about 1e-5."""


def _prepare_probe(model: Model, size: tuple[int, int]) -> Image.Image:
    """Return fixed noise of (width, height) after the model's preprocessing."""
    noise = hashlib.shake_128().digest(3 * size[0] * size[1])
    return model.prepare(Image.frombytes("RGB", size, noise))


def _hash_weights_and_configuration(model: Model) -> str:
    """Return a SHA-256 of the weights, task, classes, torch layer types and preprocessing."""
    layer_types = [
        type(layer).__name__
        for layer in model.modules()
        if type(layer).__module__.startswith("torch.nn.modules") and not list(layer.children())
    ]
    configuration = [model.task, model.classes, model.channels, model.multiple, layer_types]
    configuration += [model.label_colours, model.first_label]
    digest = hashlib.sha256(json.dumps(configuration, default=str).encode())
    for size in (_SMALL_PROBE_SIZE, _LARGE_PROBE_SIZE):
        probe = _prepare_probe(model, size)
        digest.update(repr(probe.size).encode() + probe.tobytes())
    # The mean and the standard deviation are buffers.
    for weight in model.state_dict().values():
        digest.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def _compute_probe_logits(model: Model) -> list[float]:
    """Return up to _PROBE_LOGIT_COUNT logits for a fixed noise image; none if the model raises."""
    pixels = np.array(_prepare_probe(model, _SMALL_PROBE_SIZE))
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            logits = compute_reference_logits(model, pixels).flatten()
    except Exception:  # A custom model may accept only the size of the data set's images.
        return []
    indices = np.linspace(0, len(logits) - 1, min(len(logits), _PROBE_LOGIT_COUNT), dtype=int)
    return logits[indices].nan_to_num(0, 0, 0).tolist()


def compute_model_fingerprint(model: Model) -> str:
    """Return a hash of the weights and configuration, followed by logits for a probe image.

    The logits reveal what only `forward` holds. Compare with `is_same_model`, never with `==`.
    """
    logits = (f"{logit:.6g}" for logit in _compute_probe_logits(model))
    return " ".join([_hash_weights_and_configuration(model), *logits])


def is_same_model(first_fingerprint: str, second_fingerprint: str) -> bool:
    """Return whether two fingerprints have equal hashes, and logits equal up to rounding."""
    first_digest, *first_logits = first_fingerprint.split(" ")
    second_digest, *second_logits = second_fingerprint.split(" ")
    if first_digest != second_digest or len(first_logits) != len(second_logits):
        return False
    first, second = np.array([first_logits, second_logits], dtype=float)
    return np.allclose(first, second, rtol=0, atol=_LOGIT_TOLERANCE * np.abs(first).max(initial=0))
