"""The plane of images around an original, spanned by a perturbation δ and a random direction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from advdemo.core.goal import Goal
from advdemo.core.prediction import Prediction
from advdemo.core.sample import Sample
from advdemo.core.threat_models import PerturbationArray
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.runner.problem_builder import build_threat_model
from advdemo.runner.record import AttackRecord

Points = list[tuple[float, float]]
"""Plane coordinates (along δ, across δ), in multiples of δ's norm."""
_OUTLINE_POINT_COUNT = 360


def _sample_orthogonal_direction(
    perturbation: PerturbationArray, rng: np.random.Generator
) -> PerturbationArray:
    """Return `perturbation` with a random half of its signs flipped, which preserves every norm.

    Values are paired by magnitude and one of each pair is flipped, so the dot product is near 0.
    """
    order = rng.permutation(np.flatnonzero(perturbation))
    order = order[np.argsort(-np.abs(perturbation.flat[order]), kind="stable")]
    pair_signs = rng.choice((-1, 1), (len(order) + 1) // 2)
    signs = np.outer(pair_signs, (1, -1)).ravel()[: len(order)]
    direction = perturbation.copy()
    direction.flat[order] *= signs.astype(perturbation.dtype)
    return direction


def _compute_budget_outline(
    perturbation: PerturbationArray, direction: PerturbationArray, epsilon: int
) -> Points:
    """Return the polygon in which the plane of the two arrays cuts the L∞ ball of `epsilon`."""
    # Complex numbers represent (along, across) pairs.
    value_pairs = np.unique(perturbation.ravel() + 1j * direction.ravel())
    rays = np.exp(2j * np.pi * np.arange(_OUTLINE_POINT_COUNT) / _OUTLINE_POINT_COUNT)
    linf_norms = np.abs(np.outer(rays, value_pairs.conj()).real).max(axis=1)
    vertices = rays * epsilon / linf_norms.clip(min=1e-3)
    return [(float(vertex.real), float(vertex.imag)) for vertex in vertices]


def _project_history(
    record: AttackRecord, perturbation: PerturbationArray, direction: PerturbationArray
) -> Points:
    """Return each snapshot's least-squares coordinates in the plane of the two arrays."""
    basis = np.stack([perturbation.ravel(), direction.ravel()]).astype(np.float64)
    channels = perturbation.shape[2]
    offsets = (snapshot.image.astype(np.int16) - record.original for snapshot in record.history)
    dot_products = np.array([basis @ offset[..., :channels].ravel() for offset in offsets])
    coordinates = dot_products @ np.linalg.pinv(basis @ basis.T)
    return [(along, across) for along, across in coordinates.round(4).tolist()]


@dataclass(frozen=True, eq=False, repr=False)
class PerturbationPlane:
    """The images `original + along * perturbation + across * random_direction`."""

    sample: Sample
    goal: Goal
    after: Prediction
    """The prediction for the adversarial image."""
    is_defended: bool
    """Whether the attack targeted a defence, which the plane does not apply."""
    perturbation: PerturbationArray
    random_direction: PerturbationArray
    dither: NDArray[np.uint8]
    """In 256ths of a level. Plain rounding would drop any change of under half a level."""
    path: Points
    """The attack's snapshots, projected. Only the first and the last lie in the plane."""
    epsilon: int | None
    """The L∞ budget, if the threat model has one."""
    budget_outline: Points

    @classmethod
    def from_record(cls, record: AttackRecord) -> Self:
        """Build the plane with the record's seed. Raises InputError for a zero perturbation."""
        # A greyscale model's three channels must stay equal, so use its single input channel.
        perturbation = np.ascontiguousarray(record.input_perturbation)
        if not perturbation.any():
            raise InputError("The attack changed nothing, so it has no direction; run another.")
        rng = np.random.default_rng(record.config.seed)
        direction = _sample_orthogonal_direction(perturbation, rng)
        max_linf = build_threat_model(record.sample, record.config, record.goal).max_linf
        epsilon = max_linf if max_linf < 255 else None
        outline = _compute_budget_outline(perturbation, direction, epsilon) if epsilon else []
        return cls(
            sample=record.sample,
            goal=record.goal,
            after=record.after,
            is_defended=record.config.against is not None,
            perturbation=perturbation,
            random_direction=direction,
            dither=rng.integers(256, size=perturbation.shape, dtype=np.uint8),
            path=_project_history(record, perturbation, direction),
            epsilon=epsilon,
            budget_outline=outline,
        )

    def build_image(self, along: float, across: float = 0) -> Pixels:
        """Return the dithered 8-bit image at a point: (0, 0) is the original, (1, 0) the result."""
        offset = np.float32(along) * self.perturbation + np.float32(across) * self.random_direction
        offset += self.dither * np.float32(1 / 256)
        return (self.sample.original + np.floor(offset)).clip(0, 255).astype(np.uint8)
