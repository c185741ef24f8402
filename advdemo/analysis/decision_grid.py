"""The model's decisions on a grid in a PerturbationPlane, refined adaptively near boundaries."""

import time
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from advdemo.analysis.perturbation_plane import PerturbationPlane
from advdemo.core.tensors import to_levels
from advdemo.models.acceleration.engine import select_engine

Regions = NDArray[np.int32]
"""A region index for each grid point. Columns run along the perturbation δ, and rows across it."""

GRID_RADIUS = 1.5
"""The grid's extent in each direction, in multiples of δ."""
POINTS_PER_UNIT = 32
CENTRE_INDEX = round(GRID_RADIUS * POINTS_PER_UNIT)
GRID_SIDE = 2 * CENTRE_INDEX + 1
UNKNOWN = -1
BAND_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
"""The success fractions that separate the regions of a segmenter or a detector."""
DEFAULT_SECONDS = 30
MAX_SPACING = 16
# Each pass is (spacing, whether it covers the full grid rather than only cells on a boundary).
_PASSES = (
    (MAX_SPACING, True),
    (8, False),
    (4, False),
    (8, True),
    (2, False),
    (4, True),
    (1, False),
)
_ROWS, _COLUMNS = np.indices((GRID_SIDE, GRID_SIDE))
# The distance from δ / 2 orders a pass. The factor 1.1 puts the original and the adversarial image
# before their neighbours across δ.
_PRIORITIES = np.hypot(1.1 * (_ROWS - CENTRE_INDEX), _COLUMNS - CENTRE_INDEX - POINTS_PER_UNIT / 2)


def _classify_region(plane: PerturbationPlane, logits: Tensor) -> int:
    """Return the predicted class for a single-decision goal, else the success fraction's band."""
    goal = plane.goal
    if goal.is_single_decision:
        return int(plane.sample.decode_prediction(logits).labels.item())
    return bisect_right(BAND_EDGES, goal.compute_success_fraction(goal.compute_score(logits)))


def _find_boundary_cells(measured: Regions, spacing: int) -> NDArray[np.bool_]:
    """Return a mask of the cells, 2 × `spacing` wide with edges, that contain several regions."""
    width = 2 * spacing + 1
    highest = ndimage.maximum_filter(measured, width)
    lowest = ndimage.minimum_filter(np.where(measured == UNKNOWN, measured.max(), measured), width)
    is_centre = (_ROWS % (2 * spacing) == spacing) & (_COLUMNS % (2 * spacing) == spacing)
    mask: NDArray[np.bool_] = ndimage.maximum_filter(is_centre & (highest > lowest), width)
    return mask


def _list_pending_points(measured: Regions) -> list[tuple[int, int]]:
    """Return the unmeasured (row, column) points of the first unfinished pass, by priority."""
    for spacing, covers_grid in _PASSES:
        is_pending = (_ROWS % spacing == 0) & (_COLUMNS % spacing == 0) & (measured == UNKNOWN)
        if not covers_grid:
            is_pending &= _find_boundary_cells(measured, spacing)
        if is_pending.any():
            order = np.argsort(_PRIORITIES[is_pending], kind="stable")
            return [(row, column) for row, column in np.argwhere(is_pending)[order].tolist()]
    return []


@dataclass(frozen=True, eq=False, repr=False)
class DecisionGrid:
    """The decision regions measured so far. It starts empty, and `refine` returns a fuller copy."""

    measured: Regions = field(
        default_factory=lambda: np.full((GRID_SIDE, GRID_SIDE), UNKNOWN, np.int32)
    )
    region_order: tuple[int, ...] = ()
    """The regions in order of discovery, so that refining never changes a region's colour."""
    seconds: float = 0
    is_complete: bool = False

    def refine(self, plane: PerturbationPlane, seconds: float) -> Self:
        """Return a copy with more points measured: as many as fit in `seconds`, at least one."""
        start_time = time.monotonic()
        measured = self.measured.copy()
        region_order = list(self.region_order)
        model = plane.sample.model
        engine = select_engine(model, queries=measured.size)
        points = _list_pending_points(measured)
        while points:
            row, column = points.pop(0)
            image = plane.build_image(
                along=(column - CENTRE_INDEX) / POINTS_PER_UNIT,
                across=(row - CENTRE_INDEX) / POINTS_PER_UNIT,
            )
            logits = engine.query(to_levels(image, model.channels).to(engine.device))
            region = _classify_region(plane, logits.cpu())
            measured[row, column] = region
            if region not in region_order:
                region_order.append(region)
            points = points or _list_pending_points(measured)
            if time.monotonic() > start_time + seconds:
                break
        return type(self)(
            measured=measured,
            region_order=tuple(region_order),
            seconds=self.seconds + time.monotonic() - start_time,
            is_complete=not points,
        )

    @property
    def point_count(self) -> int:
        """The number of measured points."""
        return int((self.measured != UNKNOWN).sum())

    @property
    def regions(self) -> Regions:
        """`measured`, with gaps filled from the nearest measured point within MAX_SPACING / 2."""
        is_unknown = self.measured == UNKNOWN
        nearest = ndimage.distance_transform_edt(
            is_unknown, return_distances=False, return_indices=True
        )
        is_far = ndimage.minimum_filter(is_unknown, MAX_SPACING + 1)
        return np.where(is_far, UNKNOWN, self.measured[tuple(nearest)])

    @property
    def boundaries(self) -> tuple[float | None, float | None]:
        """The distances from the original to the nearest measured point in another region.

        The first is toward the adversarial image, and the second either way across. Each is in
        multiples of δ, or None if there is no such point.
        """
        clean_region = self.measured[CENTRE_INDEX, CENTRE_INDEX]
        if clean_region == UNKNOWN:
            return None, None
        distances = abs(np.arange(GRID_SIDE) - CENTRE_INDEX) / POINTS_PER_UNIT
        differs = (self.measured != clean_region) & (self.measured != UNKNOWN)
        along = distances[CENTRE_INDEX:][differs[CENTRE_INDEX, CENTRE_INDEX:]]
        across = distances[differs[:, CENTRE_INDEX]]
        return min(along.tolist(), default=None), min(across.tolist(), default=None)
