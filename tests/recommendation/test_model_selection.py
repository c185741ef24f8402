"""The model, class and options that are suggested for an upload."""

from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.paths import ASSETS
from advdemo.recommendation.default_options import (
    suggest_class_to_erase,
    suggest_options,
    suggest_targets,
)
from advdemo.recommendation.model_selection import (
    NOT_A_STREET_WARNING,
    get_model_warning,
    suggest_model,
)
from advdemo.recommendation.street_classifier import is_street
from tests.support.paths import CAT, COFFEE, PEDESTRIANS
from tests.support.predictions import measure_erasure, predict_labels

PORTRAIT = ASSETS / "examples/astronaut.jpg"
STREET = ASSETS / "examples/street.png"
WALL = np.full((240, 320, 3), (205, 200, 190), np.uint8)


def build_sample_loader(image):
    return cache(partial(advdemo.predict, image))


def build_model_loader(*unavailable):
    """Return a model loader that raises InputError for the names in `unavailable`."""

    def load(name):
        if name in unavailable:
            raise advdemo.InputError(f"{name} could not be downloaded.")

    return load


def test_suggest_model_selects_the_segmenter_for_a_street_offline():
    load_sample = build_sample_loader(STREET)
    suggestion = suggest_model(load_sample, build_model_loader("detr", "mobilenetv3"))
    assert suggestion.model == "camvid-deeplab"
    assert "looks like a street" in suggestion.reason
    assert get_model_warning("camvid-mobile", load_sample) == ""


@pytest.mark.parametrize("image", [PORTRAIT, CAT, COFFEE, WALL])
def test_is_street_rejects_other_images(image):
    assert not is_street(build_sample_loader(image))


def test_is_street_rejects_an_upside_down_street():
    assert not is_street(build_sample_loader(np.array(Image.open(STREET).rotate(180))))


def test_suggest_model_falls_back_to_the_classifier_and_then_the_segmenter():
    load_sample = build_sample_loader(CAT)
    model, reason = suggest_model(load_sample, build_model_loader("detr"))
    assert model == "mobilenetv3"
    assert "detector could not be loaded" in reason
    model, reason = suggest_model(load_sample, build_model_loader("detr", "mobilenetv3"))
    assert model == "camvid-deeplab"
    assert NOT_A_STREET_WARNING in reason


def test_model_warning_applies_only_to_street_models():
    load_sample = build_sample_loader(CAT)
    assert get_model_warning("camvid-mobile-robust", load_sample) == NOT_A_STREET_WARNING
    assert get_model_warning("detr", load_sample) == ""


def test_model_warning_skips_only_street_examples():
    assert (
        get_model_warning("camvid-mobile", build_sample_loader(CAT), "pet") == NOT_A_STREET_WARNING
    )
    assert get_model_warning("camvid-mobile", build_sample_loader(PEDESTRIANS), "pedestrians") == ""


def test_suggest_class_to_erase_prefers_people_unless_tiny():
    assert suggest_class_to_erase(advdemo.predict(PEDESTRIANS)) == "Pedestrian"
    empty_street = advdemo.predict(STREET)
    assert {"Bicyclist", "Pedestrian"} & set(empty_street.classes)
    assert suggest_class_to_erase(empty_street) == "Building"


def test_suggested_options_erase_pedestrians(street):
    result = advdemo.attack(street, **suggest_options(advdemo.predict(street)))
    assert result.is_convincing
    hidden, preserved = measure_erasure(street, result.adversarial, "Pedestrian")
    assert hidden >= 0.99
    assert preserved >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("image", "subject"), [(PORTRAIT, "person"), (CAT, "cat")])
def test_suggest_model_selects_the_detector_for_a_person_or_pet(image, subject):
    load_sample = build_sample_loader(image)
    model, reason = suggest_model(load_sample)
    assert (model, suggest_class_to_erase(load_sample(model))) == ("detr", subject)
    assert subject in reason


@pytest.mark.slow
def test_suggested_options_reach_the_target_on_a_blank_image():
    load_sample = build_sample_loader(WALL)
    sample = load_sample(suggest_model(load_sample).model)
    assert suggest_targets(sample) == ["toaster", "ostrich", "guacamole", "school bus"]
    result = advdemo.attack(WALL, **suggest_options(sample))
    assert result.is_convincing
    assert (
        sample.model.classes[predict_labels(result.adversarial, "mobilenetv3").item()] == "toaster"
    )
