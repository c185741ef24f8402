"""Erasing a class with the bundled segmenters."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

import advdemo
from advdemo.core.overlay import NO_LABEL
from advdemo.core.sample import Sample
from advdemo.models.camvid import CLASSES
from advdemo.runner.config import AttackConfig
from tests.support.predictions import measure_erasure, predict_labels

pytestmark = pytest.mark.slow
PEDESTRIAN, ROAD = CLASSES.index("Pedestrian"), CLASSES.index("Road")


@pytest.fixture(scope="module")
def sample(street):
    return advdemo.predict(street[:96, :96])


@given(coarse=arrays(np.uint8, (8, 8), elements=st.sampled_from([PEDESTRIAN, ROAD, 0, 255])))
def test_erasure_target_is_nearest_other_defined_label(sample, coarse):
    ground_truth = coarse.repeat(12, 0).repeat(12, 1)
    assume(PEDESTRIAN in ground_truth and (ROAD in ground_truth or 0 in ground_truth))
    labelled = Sample(**{**vars(sample), "ground_truth": ground_truth})
    target = sample.task.build_goal(labelled, AttackConfig(erase="Pedestrian")).labels
    is_other_class = ground_truth != PEDESTRIAN
    assert (target == np.where(ground_truth == 255, NO_LABEL, ground_truth.astype(int)))[
        is_other_class
    ].all()
    source_pixels = np.argwhere(is_other_class & (ground_truth != 255))
    for pixel in np.argwhere(~is_other_class)[::97]:
        distances = ((source_pixels - pixel) ** 2).sum(axis=1)
        assert target[*pixel] in ground_truth[*source_pixels[distances == distances.min()].T]


def test_precise_outperforms_bim_and_bim_outperforms_noise(street):
    def measure_method(method):
        result = advdemo.attack(street, erase="Pedestrian", method=method, epsilon=8)
        assert result.metrics["gradient_calls"] <= 10
        return measure_erasure(street, result.adversarial, "Pedestrian")

    precise_hidden, precise_preserved = measure_method("precise")
    bim_hidden, _ = measure_method("bim")
    noise_hidden, _ = measure_method("noise")
    assert precise_hidden >= max(0.99, bim_hidden)
    assert precise_preserved > 0.95
    assert noise_hidden < bim_hidden


def test_smallest_epsilon_stops_failing_budgets_early_and_finds_minimum(street):
    options = {"model": "camvid-mobile-robust", "erase": "Building"}
    result = advdemo.attack(street, method="smallest-epsilon", **options)
    epsilon = result.metrics["linf"]
    assert result.metrics["hidden"] >= 0.99
    assert epsilon > 2
    assert result.metrics["gradient_calls"] < 20 * (len(result.sweep) - 1)
    smaller = advdemo.attack(
        street, method="precise", epsilon=epsilon - 1, iterations=30, **options
    )
    assert not smaller.metrics["fooled"]


def test_smallest_epsilon_runs_all_iterations_at_max_budget(street):
    options = {"model": "camvid-mobile-robust", "erase": "Building", "epsilon": 1}
    result = advdemo.attack(street, method="smallest-epsilon", **options)
    assert (result.metrics["fooled"], result.metrics["gradient_calls"]) == (False, 30)
    assert result.metrics["hidden"] > 0


def test_into_converts_class_to_target(street):
    options = {"method": "precise", "epsilon": 12, "iterations": 20}
    result = advdemo.attack(street, erase="Pedestrian", into="building", **options)
    new_labels = predict_labels(result.adversarial)[predict_labels(street) == PEDESTRIAN]
    assert result.metrics["converted"] == (new_labels == CLASSES.index("Building")).mean() > 0.9


def test_confine_changes_only_class_pixels(street):
    result = advdemo.attack(
        street, erase="Pedestrian", confine=True, random_start=True, iterations=2
    )
    changed = result.perturbation.any(axis=2)
    assert not changed[predict_labels(street) != PEDESTRIAN].any()
    assert changed[predict_labels(street) == PEDESTRIAN].mean() > 0.9


def test_at_erases_one_object_and_preserves_others(street):
    objects, _ = ndimage.label(predict_labels(street) == PEDESTRIAN, np.ones((3, 3)))
    selected_id, other_id = 1 + np.argsort(-np.bincount(objects.ravel())[1:])[:2]
    y, x = np.argwhere(objects == selected_id)[0]
    result = advdemo.attack(street, at=(x, y), method="precise", epsilon=8, iterations=15)
    assert result.recipe.erase == "Pedestrian"
    is_pedestrian = predict_labels(result.adversarial) == PEDESTRIAN
    assert result.metrics["hidden"] == 1 - is_pedestrian[objects == selected_id].mean() >= 0.99
    assert is_pedestrian[objects == other_id].mean() > 0.85


@pytest.mark.parametrize("method", ["bim", "precise"])
def test_untargeted_attack_changes_most_labels(street, method):
    result = advdemo.attack(street, method=method, epsilon=16, alpha=2)
    assert result.metrics["fooled"]
    assert (predict_labels(result.adversarial) != predict_labels(street)).mean() >= 0.5


def test_precise_widens_mask_when_progress_is_slow(camvid):
    frame = np.array(Image.open(next(camvid.glob("train/0016E5_01560.*"))))
    result = advdemo.attack(frame[23:360, 71:480][:, ::-1], erase="Car", method="precise")
    assert result.succeeded and result.metrics["preserved"] > 0.95


@pytest.mark.parametrize("frame", ["0016E5_07975", "0016E5_08075"])
def test_fewest_pixels_stays_sparse_when_stray_pixels_resemble_class(camvid, frame):
    image_path = next(camvid.glob(f"val/{frame}.*"))
    result = advdemo.attack(image_path, erase="Pedestrian", method="fewest-pixels")
    assert result.succeeded and result.metrics["preserved"] > 0.95
    assert result.metrics["pixels_changed"] < result.goal.object_mask.sum()


def test_fewest_pixels_changes_under_half_of_object(street):
    result = advdemo.attack(street, erase="Pedestrian", method="fewest-pixels", iterations=30)
    assert result.metrics["fooled"]
    assert result.metrics["pixels_changed"] < result.goal.object_mask.sum() / 2


def test_rispp_changes_only_pixels_near_object(street):
    result = advdemo.attack(street, erase="Pedestrian", method="rispp", tries=40, pixels_per_try=10)
    distances = ndimage.distance_transform_cdt(~result.goal.object_mask)
    assert distances[result.perturbation.any(axis=2)].max() <= 8
    assert result.history[-1].loss < result.history[0].loss
    assert result.metrics["hidden"] > 0


@pytest.mark.parametrize("with_labels", [False, True])
def test_default_attack_erases_bicyclist_in_reference_frame(camvid, with_labels):
    labels = camvid / "valannot/0016E5_08145.png" if with_labels else None
    result = advdemo.attack(camvid / "val/0016E5_08145.png", erase="Bicyclist", labels=labels)
    hidden, preserved = measure_erasure(result.original, result.adversarial, "Bicyclist")
    assert hidden >= 0.97
    assert preserved >= (0.9 if with_labels else 0.97)
    assert (result.metrics["linf"], result.metrics["gradient_calls"]) == (5, 10)
