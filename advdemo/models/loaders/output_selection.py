"""Selection of the class scores from a network's return value."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from advdemo.errors import InputError, format_value

OutputKey = int | str
CONVENTIONAL_KEYS = ("logits", "out")
SUPPORTED_MODELS = (
    "A module must be a classifier (N×C) or a segmenter (N×C×H×W). For a detector, use the model "
    "detr, or the hub id or directory of a transformers detector such as RT-DETR or YOLOS."
)


class UnsupportedOutputError(InputError):
    """The network's return value holds no class scores for this input size."""


class DetectorModuleError(InputError):
    """The module is a detector, which no input size can change."""

    def __init__(self) -> None:
        super().__init__(
            "The module is a detector; torchvision's, YOLO's and other detector modules are not "
            f"supported. {SUPPORTED_MODELS}"
        )


class AmbiguousOutputError(InputError):
    """The network returns several tensors, and `output_key` selects none of them."""

    def __init__(self, tensors: Mapping[OutputKey, Tensor]) -> None:
        shapes = ", ".join(f"{key!r} is {format_shape(value)}" for key, value in tensors.items())
        super().__init__(
            f"The module has several outputs: {shapes}. Select the class scores with "
            f"load_model(module, output_key=...), as in output_key={list(tensors)[-1]!r}."
        )
        self.tensors = tensors

    def find_key(self, class_count: int) -> OutputKey | None:
        """Return the key of the only tensor with `class_count` classes, or None."""
        channel_counts = (1, 2) if class_count == 2 else (class_count,)
        matches = [
            key
            for key, tensor in self.tensors.items()
            if (tensor.shape[1] if tensor.ndim > 1 else 1) in channel_counts
        ]
        return matches[0] if len(matches) == 1 else None


def format_shape(tensor: Tensor) -> str:
    """Return the shape as text, such as "1×3×8×8"."""
    return "×".join(map(str, tensor.shape)) or "a scalar"


def _get_items(output: Any) -> dict[OutputKey, Any]:
    """Return a network's return value as a dict, keyed by field name or else by index."""
    if isinstance(output, Mapping):
        return dict(output)
    if hasattr(output, "_asdict"):
        return dict(output._asdict())
    return dict(enumerate(output if isinstance(output, tuple | list) else [output]))


def _contains_boxes(output: Any) -> bool:
    """Return whether `output` is, or contains, a mapping with the key "boxes"."""
    if isinstance(output, tuple | list):
        return any(map(_contains_boxes, output))
    return isinstance(output, Mapping) and "boxes" in output


def select_output(output: Any, output_key: OutputKey | None = None) -> Tensor:
    """Return the tensor at `output_key`, a name or an index, of a tuple, list or mapping.

    Without `output_key`, return the tensor under one of CONVENTIONAL_KEYS, or the only tensor.
    """
    items = _get_items(output)
    tensors = {key: value for key, value in items.items() if isinstance(value, Tensor)}
    if output_key is not None:
        selected = tensors.get(output_key)
        if isinstance(output_key, int) and -len(items) <= output_key < len(items):
            selected = items.get(output_key, list(items.values())[output_key])
        if not isinstance(selected, Tensor):
            raise InputError(
                f"output_key={format_value(output_key)} selects no tensor of the module's output; "
                f"valid keys: {', '.join(map(repr, tensors)) or 'none'}."
            )
        return selected
    for key in CONVENTIONAL_KEYS:
        if key in tensors:
            return tensors[key]
    if _contains_boxes(output):
        raise DetectorModuleError
    if len(tensors) > 1:
        raise AmbiguousOutputError(tensors)
    if not tensors:
        raise UnsupportedOutputError(
            f"The module returns a {type(output).__name__} with no tensor at its top level. "
            f"{SUPPORTED_MODELS}"
        )
    return next(iter(tensors.values()))
