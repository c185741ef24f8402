"""Conversions between H×W×3 uint8 pixels and N×C×H×W float tensors in levels of 0–255."""

import numpy as np
import torch
from torch import Tensor

from advdemo.imaging.io import Pixels
from advdemo.models.model import Model


def to_levels(pixels: Pixels, channels: int = 3) -> Tensor:
    """Convert H×W×3 pixels to a 1×C×H×W float tensor in 0–255, keeping the first `channels`.

    The three channels of a greyscale image are equal, so `channels=1` loses nothing.
    """
    planes = pixels.transpose(2, 0, 1)[:channels]
    return torch.from_numpy(planes.astype(np.float32, order="C"))[None]


def to_pixels(levels: Tensor) -> Pixels:
    """Round the first image of an N×C×H×W batch in 0–255 to H×W×3 uint8 pixels."""
    # NumPy, because torch would wake its threads, whose spinning slows ONNX Runtime.
    planes = list(levels[0].cpu().numpy().round().astype(np.uint8))
    return np.stack(planes * (3 // len(planes)), axis=2)


def set_pixels(image: Tensor, positions: np.ndarray, colours: np.ndarray) -> Tensor:
    """Return a copy of a 1×C×H×W image, with the P×C `colours` at P flat pixel `positions`."""
    # On the CPU, NumPy copies the image so that torch's threads stay asleep.
    copy = torch.from_numpy(image.numpy().copy()) if image.is_cpu else image.clone()
    values = torch.as_tensor(colours.T, dtype=image.dtype, device=image.device)
    copy.view(len(values), -1)[:, positions] = values
    return copy


@torch.no_grad()
def compute_reference_logits(model: Model, pixels: Pixels) -> Tensor:
    """Return the logits of the unoptimised `model` for H×W×3 `pixels`, as a batch of one."""
    logits: Tensor = model(to_levels(pixels) / 255)
    return logits
