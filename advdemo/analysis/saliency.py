"""Saliency maps: the gradient of the attack's loss at the original image."""

import numpy as np
from numpy.typing import NDArray

from advdemo.core.sample import Sample
from advdemo.imaging.io import Pixels
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_undefended_problem


def _compress_range(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the signed square root of `values`, scaled so that the top 0.1% are clipped to ±1."""
    roots = np.sqrt(np.abs(values))
    magnitudes: NDArray[np.float32] = (roots / (np.quantile(roots, 0.999) or 1)).clip(max=1)
    return np.sign(values) * magnitudes


def compute_saliency_maps(sample: Sample, config: AttackConfig) -> Pixels:
    """Render the loss gradient at the original as two images, 2×H×W×3.

    The first is its magnitude, from black through red to white. The second is mid-grey plus the
    descent direction of each channel.
    """
    problem = build_undefended_problem(sample, config)
    gradient = problem.oracle.compute_gradient(problem.original, problem.compute_loss).gradient
    descent = -gradient[0].cpu().numpy().transpose(1, 2, 0)
    magnitude = _compress_range(np.abs(descent).sum(axis=2, keepdims=True))
    heat_map = 255 * (3 * magnitude - (0, 1, 2))
    direction_map = 128 + 127 * _compress_range(descent)
    images = np.stack(np.broadcast_arrays(heat_map, direction_map))
    return images.round().clip(0, 255).astype(np.uint8)
