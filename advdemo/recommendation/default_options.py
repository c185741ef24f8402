"""Default options for the first attack on an image: a class to erase or a target, and ε."""

from typing import Any

from advdemo.core.sample import Sample

# Thresholds on `Prediction.prominence`.
MIN_PROMINENCE = 0.005
BACKGROUND_PROMINENCE = 0.5

# Class names of CamVid, Pascal VOC, COCO, Cityscapes and ADE20K.
_PEOPLE = "person, people, pedestrian, bicyclist, cyclist, rider"
_ANIMALS = "animal, bear, bird, cat, cow, dog, elephant, giraffe, horse, sheep, zebra"
_VEHICLES = (
    "aeroplane, airplane, bicycle, boat, bus, car, minibike, motorbike, motorcycle, ship, train, "
    "truck, van, vehicle"
)
FOREGROUND_CLASSES = frozenset(f"{_PEOPLE}, {_ANIMALS}, {_VEHICLES}".split(", "))
VOID_CLASSES = frozenset(("background", "unlabeled", "unlabelled", "void"))

PREFERRED_TARGETS = ("toaster", "ostrich", "guacamole", "school bus", "jellyfish", "pineapple")
MAX_TARGET_COUNT = 4

# For models on which the task's default options fail.
OPTION_OVERRIDES: dict[str, dict[str, Any]] = {"camvid-mobile-robust": {"epsilon": 16}}


def _normalize_class_name(name: str) -> str:
    """Return the first of the comma-separated synonyms in `name`, case-folded."""
    return name.split(",")[0].strip(" _").casefold()


def suggest_class_to_erase(sample: Sample) -> str | None:
    """Return the most prominent person, animal or vehicle class, else another class, else None."""
    prominence = sample.prediction.prominence

    def is_candidate(name: str) -> bool:
        """Return True for a prominent, non-void class that the ground truth, if any, contains."""
        if prominence[name] < MIN_PROMINENCE or _normalize_class_name(name) in VOID_CLASSES:
            return False
        labels = sample.ground_truth
        return labels is None or sample.model.classes.index(name) in labels

    def get_priority(name: str) -> tuple[bool, bool, float]:
        """Return a sort key that prefers foreground classes, then ones not filling the image."""
        is_foreground = _normalize_class_name(name) in FOREGROUND_CLASSES
        is_object = is_foreground or prominence[name] < BACKGROUND_PROMINENCE
        return is_foreground, is_object, prominence[name]

    return max(filter(is_candidate, prominence), key=get_priority, default=None)


def suggest_targets(sample: Sample) -> list[str]:
    """Return up to MAX_TARGET_COUNT target classes, or [] if the task takes no `target`.

    The top predictions are excluded, because reaching one might only correct the model.
    """
    if "target" not in sample.task.options:
        return []
    top_classes = sample.classes
    candidates = [name for name in sample.model.classes if name not in top_classes]
    preferred = [
        name
        for target in PREFERRED_TARGETS
        for name in candidates
        if _normalize_class_name(name) == target
    ]
    return (preferred or candidates)[:MAX_TARGET_COUNT]


def suggest_options(sample: Sample) -> dict[str, Any]:
    """Return the options of a first attack on `sample`, as `AttackConfig.parse` takes them."""
    return {
        "model": sample.model.name,
        "erase": suggest_class_to_erase(sample),
        "target": next(iter(suggest_targets(sample)), None),
        **sample.task.default_options,
        **OPTION_OVERRIDES.get(sample.model.name, {}),
    }
