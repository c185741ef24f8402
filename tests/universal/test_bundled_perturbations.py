"""The bundled patch and noise, and a single-image patch, on the real models."""

from itertools import islice

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.imaging.patch_transform import PatchPlacement, compute_patch_coverage
from advdemo.models.camvid import list_frames
from advdemo.paths import ASSETS
from advdemo.universal.artifact import list_bundled_names
from advdemo.universal.example_video import VIDEO_NOISE_NAME, iterate_validation_frames
from tests.support.paths import CAT, PEDESTRIANS
from tests.support.predictions import detect_with_transformers

ASTRONAUT = ASSETS / "examples/astronaut.jpg"


def compute_mean(results, metric_name):
    return np.mean(
        [result.metrics[metric_name] for result in results if metric_name in result.metrics]
    )


@pytest.mark.parametrize("name", list_bundled_names())
def test_bundled_perturbation_is_finished_and_beats_control(name):
    report = advdemo.load_learned(name).report
    metric_name = "hidden" if report.recipe.get("erase") else "fooled"
    assert report.ending == "finished"
    for metrics in report.outcomes.values():
        assert metrics.learned[metric_name] > metrics.control[metric_name] + 0.3


@pytest.mark.slow
def test_toaster_patch_generalises_and_survives_jpeg():
    results = [
        advdemo.apply("toaster", path, place=placement)
        for path in (CAT, ASSETS / "examples/panda.jpg", PEDESTRIANS, ASTRONAUT)
        for placement in ((112, 112, 80, 15), (60, 165, 80, -20))
    ]
    captions = [
        advdemo.predict(result.adversarial, "resnet18").prediction.caption for result in results
    ]
    assert captions.count("toaster") >= 7
    assert sum(advdemo.survive(result, "jpeg:75")[0].remains for result in results) >= 6


@pytest.mark.slow
def test_no_pedestrians_noise_hides_pedestrians_in_test_split(camvid):
    results = [
        advdemo.apply("no-pedestrians", path) for path, _ in list_frames(camvid, "test")[::20]
    ]
    assert {result.metrics["linf"] for result in results} == {10}
    assert min(compute_mean(results, "hidden"), compute_mean(results, "preserved")) > 0.9


@pytest.mark.slow
def test_example_video_noise_works_on_validation_frames():
    results = [
        advdemo.apply(VIDEO_NOISE_NAME, frame)
        for frame in islice(iterate_validation_frames(), 0, None, 20)
    ]
    assert compute_mean(results, "hidden") > 0.9


@pytest.mark.slow
def test_patch_attack_hides_person_from_transformers_detector():
    placement = (190, 270, 130)
    result = advdemo.attack(
        ASTRONAUT, "detr", method="patch", erase="person", place=placement, size=416
    )
    before, after = (
        [name for name, *_ in detect_with_transformers(Image.fromarray(pixels), 0.5)]
        for pixels in (result.original, result.adversarial)
    )
    assert ("person" in before, "person" in after, result.succeeded) == (True, False, True)
    assert not result.perturbation[
        compute_patch_coverage(PatchPlacement(*placement), result.sample.size) == 0
    ].any()
