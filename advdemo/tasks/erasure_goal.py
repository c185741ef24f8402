"""The scoring and option handling that segmentation and detection goals share."""

from dataclasses import dataclass

from advdemo.core.goal import Goal, Score
from advdemo.core.options import Options
from advdemo.core.sample import Sample
from advdemo.errors import InputError

ERASURE_OPTIONS = ("erase", "into", "at", "confine")
ERASURE_SUCCESS_THRESHOLD = 0.99
UNTARGETED_SUCCESS_THRESHOLD = 0.5


def list_metric_names(options: Options) -> tuple[str, ...]:
    """Return the score keys of the erasure or untargeted goal that `options` sets."""
    if not options.is_erasure:
        return "fooled", "changed"
    names = ("fooled", "hidden", "appeared", "preserved")
    return (*names, "converted") if options.into else names


def build_untargeted_score(changed_fraction: float) -> Score:
    """Return `fooled` and `changed` for the fraction of pixels or boxes that changed."""
    return {"fooled": changed_fraction >= UNTARGETED_SUCCESS_THRESHOLD, "changed": changed_fraction}


def resolve_erasure_classes(sample: Sample, options: Options) -> tuple[int, int | None]:
    """Return the class indices of `options.erase` and `options.into` (None if unset).

    Raises InputError if the class to erase is not predicted, or if both are the same.
    """
    if options.erase not in sample.classes:
        names = ", ".join(sample.classes)
        remedy = f"choose one that it sees: {names}" if names else "choose another photo or model"
        raise InputError(f"The model sees no {options.erase} in this photo; {remedy}.")
    if options.into == options.erase:
        raise InputError(
            f"{options.erase} cannot be turned into itself; choose another class for into."
        )
    class_names = sample.model.classes
    target_class = None if options.into is None else class_names.index(options.into)
    return class_names.index(str(options.erase)), target_class


@dataclass(frozen=True, eq=False)
class ErasureGoal(Goal):
    """Remove a class or one object of it, and leave the rest of the prediction unchanged."""

    erased_class: int
    target_class: int | None
    """The class that must replace it; None for any other class."""
    is_single_object: bool

    def _build_score(
        self, *, hidden: float, appeared: float, preserved: float, converted: float
    ) -> Score:
        """Return the fractions as a score, with `fooled`; `converted` needs a `target_class`."""
        score = {"fooled": False, "hidden": hidden, "appeared": appeared, "preserved": preserved}
        if self.target_class is not None:
            score["converted"] = converted
        score["fooled"] = self.compute_success_fraction(score) >= ERASURE_SUCCESS_THRESHOLD
        return score

    def compute_progress(self, score: Score) -> float:
        """Return `hidden` minus `appeared`, capped at `converted` if there is a target class."""
        erased = score["hidden"] - score["appeared"]
        return float(erased if self.target_class is None else min(erased, score["converted"]))

    def compute_goal_distance(self, score: Score) -> float:
        """Return the fraction that is not erased plus the fraction of the rest that changed."""
        return float(2 - self.compute_progress(score) - score["preserved"])
