"""Selection of the model that suits an uploaded image."""

from collections.abc import Callable
from typing import NamedTuple

from advdemo.content.examples import EXAMPLES
from advdemo.errors import InputError
from advdemo.models.factory import get_cached_model
from advdemo.models.registry import CAMVID_LABEL_SPACE, DEFAULT_MODEL, LABEL_SPACES
from advdemo.recommendation.default_options import suggest_class_to_erase
from advdemo.recommendation.street_classifier import SampleLoader, is_street

DETECTOR = "detr"
CLASSIFIER = "mobilenetv3"
NOT_A_STREET_WARNING = (
    "The street model knows only streets seen from a car, and this photo does not look like one, "
    "so its labels are guesses."
)


class Suggestion(NamedTuple):
    model: str
    reason: str


def suggest_model(
    load_sample: SampleLoader, load_model: Callable[[str], object] = get_cached_model
) -> Suggestion:
    """Return the street segmenter, the detector or the classifier for an image, with the reason.

    A model is skipped if `load_model` raises InputError. Errors of `load_sample` propagate.
    """

    def is_loadable(name: str) -> bool:
        try:
            load_model(name)
        except InputError:
            return False
        return True

    if is_street(load_sample):
        return Suggestion(DEFAULT_MODEL, "This looks like a street, so the street model reads it.")
    if not is_loadable(DETECTOR):
        cause = "The object detector could not be loaded"
    elif class_name := suggest_class_to_erase(load_sample(DETECTOR)):
        reason = f"The object detector suits this photo: it finds the {class_name}."
        return Suggestion(DETECTOR, reason)
    else:
        cause = "The object detector finds nothing here"
    if is_loadable(CLASSIFIER):
        return Suggestion(CLASSIFIER, f"{cause}, so a classifier names the whole photo.")
    return Suggestion(
        DEFAULT_MODEL, f"{cause}, and no classifier could be loaded. {NOT_A_STREET_WARNING}"
    )


def get_model_warning(model: str, load_sample: SampleLoader, example: str | None = None) -> str:
    """Return a warning if `model` is a street model and the image is not a street, else ''."""
    if LABEL_SPACES.get(model) != CAMVID_LABEL_SPACE:
        return ""
    # The street examples include close-ups, which the models segment well.
    if example in EXAMPLES and LABEL_SPACES[EXAMPLES[example].model] == CAMVID_LABEL_SPACE:
        return ""
    return "" if is_street(load_sample) else NOT_A_STREET_WARNING
