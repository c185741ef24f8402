"""Detection of street scenes by the agreement of the two bundled segmenters.

Both label any image as a street, but on out-of-distribution images their predictions differ.
"""

from collections.abc import Callable

import numpy as np

from advdemo.core.overlay import NO_LABEL, Labels
from advdemo.core.sample import Sample
from advdemo.models.camvid import CLASSES
from advdemo.models.registry import DEFAULT_MODEL

SampleLoader = Callable[[str], Sample]
"""Maps a model name to its sample of one fixed image, at the model's default size."""

FAST_MODEL = "camvid-mobile"
MIN_BOTTOM_HALF_ROAD_FRACTION = 0.15
MAX_TOP_QUARTER_ROAD_FRACTION = 0.5
# An open road has few urban pixels, but the models agree closely on it.
MIN_URBAN_FRACTION_BY_AGREEMENT = {0.7: 0.05, 0.8: 0.01}

# Outside CamVid's city, both models confuse these pairs.
_CLASS_MERGES = {"Pavement": "Road", "Bicyclist": "Pedestrian"}
_MERGED_LABELS = np.array([CLASSES.index(_CLASS_MERGES.get(name, name)) for name in CLASSES])
_URBAN_LABELS = [CLASSES.index(name) for name in ("Building", "Pole", "SignSymbol", "Car")]


def _has_street_layout(labels: Labels, min_urban_fraction: float) -> bool:
    """Return True if `labels` has road at the bottom, little at the top, and enough urban pixels.

    A table is labelled as road up to the top, and a beach has no urban pixels.
    """
    is_road = labels == CLASSES.index("Road")
    height = len(labels)
    return bool(
        is_road[height // 2 :].mean() >= MIN_BOTTOM_HALF_ROAD_FRACTION
        and is_road[: height // 4 + 1].mean() <= MAX_TOP_QUARTER_ROAD_FRACTION
        and np.isin(labels, _URBAN_LABELS).mean() >= min_urban_fraction
    )


def is_street(load_sample: SampleLoader) -> bool:
    """Return True if both segmenters agree that the image has a street's layout."""
    labels = _MERGED_LABELS[load_sample(FAST_MODEL).prediction.labels]
    if not _has_street_layout(labels, min(MIN_URBAN_FRACTION_BY_AGREEMENT.values())):
        return False
    is_agreed = labels == _MERGED_LABELS[load_sample(DEFAULT_MODEL).prediction.labels]
    agreed_labels = np.where(is_agreed, labels, NO_LABEL)
    return any(
        is_agreed.mean() >= min_agreement and _has_street_layout(agreed_labels, min_urban_fraction)
        for min_agreement, min_urban_fraction in MIN_URBAN_FRACTION_BY_AGREEMENT.items()
    )
