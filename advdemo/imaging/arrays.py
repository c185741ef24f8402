"""Arrays and tensors as images: uint8, or floats from 0 to 1, with channels first or last."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from advdemo.errors import InputError

ROUNDING_TOLERANCE = 0.01
"""A difference of at most this many 0–255 levels is floating-point error, and is ignored."""
_CHANNEL_COUNTS = (1, 3, 4)
_STRIP_PIXELS = 2**20


@runtime_checkable
class TensorLike(Protocol):
    """Matches a torch.Tensor in `isinstance`, without importing torch."""

    def detach(self) -> Any: ...

    def is_floating_point(self) -> bool: ...


def is_array(source: object) -> bool:
    """Return whether `source` is a NumPy array or a tensor."""
    return isinstance(source, np.ndarray | TensorLike)


def split_rows(width: int, height: int) -> Iterator[slice]:
    """Yield row ranges of about a megapixel, so that temporary arrays stay small."""
    row_count = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, row_count):
        yield slice(top, min(top + row_count, height))


def _view_channels_last(source: Any) -> Any:
    """Return an H×W or H×W×C view. If ambiguous, tensors are C×H×W and arrays H×W×C."""
    image = source[0] if source.ndim == 4 and len(source) == 1 else source
    if image.ndim == 2:
        return image
    if image.ndim == 3:
        transposed = image.swapaxes(0, 1).swapaxes(1, 2)
        is_tensor = isinstance(source, TensorLike)
        for view in (transposed, image) if is_tensor else (image, transposed):
            if view.shape[2] in _CHANNEL_COUNTS:
                return view[..., 0] if view.shape[2] == 1 else view
    raise InputError(
        f"The array has the shape {tuple(source.shape)}; pass one image, as H×W×3 or as 3×H×W."
    )


def get_array_size(source: Any) -> tuple[int, int]:
    """Return the width and height, without reading or copying any value."""
    height, width = _view_channels_last(source).shape[:2]
    return width, height


def to_numpy(source: Any) -> np.ndarray:
    """Return an H×W or H×W×C array, which shares the source's memory where possible."""
    image = _view_channels_last(source)
    if isinstance(image, TensorLike):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
    return np.asarray(image)


def _check_float_range(array: np.ndarray) -> None:
    """Raise InputError unless `array` holds finite floats from 0 to 1."""
    if array.dtype.kind != "f":
        raise InputError(f"The array has dtype {array.dtype}; pass uint8, or floats from 0 to 1.")
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        raise InputError("The array contains NaN or infinity; pass floats from 0 to 1.")
    if max(-low, high - 1) > ROUNDING_TOLERANCE / 255:
        remedy = "divide by 255" if high > 3 and low >= 0 else "undo any normalisation and clamp"
        raise InputError(
            f"The array's values range from {low:.4g} to {high:.4g}, "
            f"but floats must be from 0 to 1; {remedy}."
        )


def scale_to_levels(array: np.ndarray) -> NDArray[np.float32]:
    """Scale floats from 0–1 to unrounded levels of 0–255."""
    return 255 * array.astype(np.float32).clip(0, 1)


def to_uint8_image(source: Any) -> NDArray[np.uint8]:
    """Return H×W or H×W×C pixels. Raises InputError unless it is uint8, or floats from 0 to 1."""
    array = to_numpy(source)
    if array.dtype == np.uint8:
        return array
    _check_float_range(array)
    pixels = np.empty(array.shape, np.uint8)
    for rows in split_rows(array.shape[1], len(array)):
        pixels[rows] = scale_to_levels(array[rows]).round()
    return pixels
