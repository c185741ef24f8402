"""Gradient-based selection of pixels to recolour. A position is a flat index into H×W."""

import numpy as np
from torch import Tensor

from advdemo.core.problem import AttackProblem
from advdemo.core.tensors import set_pixels

# Factors on the priority of a pixel that was just selected, and of those around a failed one.
REPEAT_PENALTY = 0.3
FAILURE_PENALTY = 0.7
FAILURE_RADIUS = 4
PRIORITY_RECOVERY_RATE = 0.04
# Far from the object, a recoloured pixel tends to make the erased class appear around itself.
DISTANT_PIXEL_WEIGHT = 1e-6


def find_changed_positions(problem: AttackProblem, image: Tensor) -> np.ndarray:
    """Return the flat indices of the pixels in which `image` differs from the original."""
    return np.flatnonzero((image != problem.original)[0].any(dim=0).cpu())


def get_pixel_values(image: Tensor, positions: np.ndarray) -> np.ndarray:
    """Return the K×C values of a 1×C×H×W tensor at K flat `positions`."""
    return image[0].flatten(1)[:, positions].T.cpu().numpy()


def restore_pixels(problem: AttackProblem, image: Tensor, positions: np.ndarray) -> Tensor:
    """Return a copy of `image` with the original colours at the flat `positions`."""
    return set_pixels(image, positions, get_pixel_values(problem.original, positions))


class PixelCandidateRanker:
    """Ranks pixels by the linearised loss decrease at their best corner of the colour cube."""

    def __init__(self, problem: AttackProblem) -> None:
        self._shape = problem.threat_model.mask.shape
        self._is_allowed = problem.threat_model.mask.flatten().cpu().numpy()
        self._priorities = np.ones(self._is_allowed.size, np.float32)
        self._proximity_weights = np.ones(self._is_allowed.size, np.float32)
        if problem.goal.is_local:
            self._proximity_weights[:] = DISTANT_PIXEL_WEIGHT
            self._proximity_weights[problem.candidate_positions] = 1

    def select_candidates(
        self, image: Tensor, gradient: Tensor, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and colours of the `count` best pixels, and lower their priority."""
        corners = 255.0 * (gradient < 0)
        gains = (gradient * (image - corners))[0].flatten(1).sum(dim=0).cpu().numpy()
        gains = np.where(self._is_allowed, gains * self._priorities * self._proximity_weights, -1)
        count = min(count, int(self._is_allowed.sum()))
        positions = np.argpartition(-gains, count - 1)[:count]
        self._priorities += PRIORITY_RECOVERY_RATE * (1 - self._priorities)
        self._priorities[positions] *= REPEAT_PENALTY
        return positions, get_pixel_values(corners, positions)

    def penalize_position(self, position: int) -> None:
        """Lower the priority of the pixels within FAILURE_RADIUS of a candidate that failed."""
        y, x = divmod(position, self._shape[1])
        rows = slice(max(0, y - FAILURE_RADIUS), y + FAILURE_RADIUS + 1)
        columns = slice(max(0, x - FAILURE_RADIUS), x + FAILURE_RADIUS + 1)
        self._priorities.reshape(self._shape)[rows, columns] *= FAILURE_PENALTY
