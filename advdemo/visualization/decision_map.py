"""The pixels, legend and text summary of a decision grid over a perturbation plane."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from advdemo.analysis.decision_grid import BAND_EDGES, CENTRE_INDEX, UNKNOWN, DecisionGrid
from advdemo.analysis.perturbation_plane import PerturbationPlane
from advdemo.imaging.io import Pixels
from advdemo.models.palettes import Colour, build_legend_colours
from advdemo.utils.formatting import format_percent
from advdemo.visualization.annotations import LegendEntry

AXIS_LABELS = (
    "along the attack, in multiples of its change δ",
    "along a random change of δ's size",
)
PATH_LABEL = "the attack's steps, projected"
_UNMEASURED_COLOUR = (235, 235, 235)
_OTHER_CLASSES_COLOUR = (110, 110, 130)
_CLASS_COLOURS = [(200, 230, 255), (250, 175, 0), *build_legend_colours([""] * 8)]
_BAND_COLOURS = [
    (200, 230, 255),
    (135, 180, 235),
    (95, 120, 205),
    (120, 80, 170),
    (180, 60, 120),
    (225, 105, 50),
    (250, 175, 0),
]
_BAND_NAMES = [
    f"under {format_percent(BAND_EDGES[0])}",
    *(f"{100 * low:g}–{format_percent(high)}" for low, high in pairwise(BAND_EDGES)),
    f"at least {format_percent(BAND_EDGES[-1])}",
]


@dataclass(frozen=True, eq=False, repr=False)
class DecisionMap:
    """A region is a class for a single-decision goal, and otherwise a band of the main metric."""

    plane: PerturbationPlane
    grid: DecisionGrid

    def image(self, along: float, across: float = 0) -> Pixels:
        """Return the 8-bit image at original + `along` × δ + `across` × the random direction."""
        return self.plane.build_image(along, across)

    @property
    def boundaries(self) -> tuple[float | None, float | None]:
        """The distance to another region along each axis, in multiples of δ, or None."""
        return self.grid.boundaries

    def _get_region_name(self, region: int) -> str:
        """Return the class name or the metric band, such as "under 10% erased", of `region`."""
        goal = self.plane.goal
        if goal.is_single_decision:
            return goal.before.class_names[region]
        return f"{_BAND_NAMES[region]} {self.plane.sample.task.build_formatter(goal).success_label}"

    @cached_property
    def _region_colours(self) -> dict[int, Colour]:
        """The colour of each region. The clean and adversarial classes get the first two."""
        if not self.plane.goal.is_single_decision:
            return dict(enumerate(_BAND_COLOURS))
        clean_label = int(self.plane.sample.prediction.labels.item())
        adversarial_label = int(self.plane.after.labels.item())
        regions = dict.fromkeys([clean_label, adversarial_label, *self.grid.region_order])
        return dict(zip(regions, _CLASS_COLOURS, strict=False))

    @property
    def pixels(self) -> Pixels:
        """One RGB pixel per grid point, with δ pointing right and the random direction up."""
        regions, indices = np.unique(self.grid.regions[::-1], return_inverse=True)
        colours = self._region_colours | {UNKNOWN: _UNMEASURED_COLOUR}
        palette = [colours.get(region, _OTHER_CLASSES_COLOUR) for region in regions]
        return np.array(palette, np.uint8)[indices]

    @property
    def legend(self) -> list[LegendEntry]:
        """An entry per region in the grid; classes without a colour share "other classes"."""
        entries = [
            LegendEntry(self._get_region_name(region), colour)
            for region, colour in self._region_colours.items()
            if region in self.grid.region_order
        ]
        if len(self.grid.region_order) > len(entries):
            entries.append(LegendEntry("other classes", _OTHER_CLASSES_COLOUR))
        return entries

    @property
    def warning(self) -> str:
        """A notice that the map ignores the attack's defence, or "" if there was none."""
        return "The map is of the model without the defence." if self.plane.is_defended else ""

    @property
    def budget_label(self) -> str | None:
        """The legend text for the outline of the ε ball, or None if the attack has no ε."""
        return f"within ε = {self.plane.epsilon}" if self.plane.epsilon else None

    @property
    def summary(self) -> str:
        """A sentence on where the clean image's region ends, or "" until it is measured."""
        clean_region = self.grid.measured[CENTRE_INDEX, CENTRE_INDEX]
        if clean_region == UNKNOWN:
            return ""
        along, across = (
            f"within {math.ceil(100 * distance) / 100:g} δ" if distance else "at no point measured"
            for distance in self.boundaries
        )
        name = self._get_region_name(clean_region)
        return f"Along the attack, “{name}” ends {along}; along the random change, {across}."

    def __repr__(self) -> str:
        return f"<Decision map of {self.grid.point_count:,} points: {self.summary}>"
