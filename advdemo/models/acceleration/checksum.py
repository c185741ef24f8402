"""A checksum that detects in milliseconds whether a model changed after it was copied."""

import hashlib
import zlib
from inspect import isroutine

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule


def _is_empty(value: object) -> bool:
    """Return whether `value` is None, or an empty dict or set."""
    return value is None or (isinstance(value, (dict, set)) and not value)


def _summarize_value(value: object) -> object:
    """Return a stand-in for `value` with a stable repr. A tensor becomes its shape and CRC."""
    if isinstance(value, (int, float, str)):
        return value
    if isinstance(value, dict):
        # Most of a layer's attributes are empty dicts of hooks.
        return {key: _summarize_value(item) for key, item in value.items() if not _is_empty(item)}
    if isinstance(value, (list, tuple)):
        return [_summarize_value(item) for item in value]
    if isinstance(value, Tensor):
        # Every byte is read, since an edit through `.data` or NumPy leaves no other trace.
        elements = value.detach().cpu().to_dense().reshape(-1).contiguous()
        return value.shape, zlib.crc32(elements.view(torch.uint8).numpy().data)
    return value.__qualname__ if isroutine(value) else type(value)


def compute_checksum(model: nn.Module) -> str:
    """Return a hex digest of the model's layers, weights, buffers, hooks and plain attributes."""
    # A scripted layer keeps its tensors outside its attributes.
    layers = [
        layer.state_dict() if isinstance(layer, ScriptModule) else vars(layer)
        for layer in model.modules()
    ]
    return hashlib.sha256(repr(_summarize_value(layers)).encode()).hexdigest()[:32]
