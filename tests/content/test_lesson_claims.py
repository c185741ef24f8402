"""The page shows the values that the lessons refer to."""

import numpy as np
import pytest

import advdemo
from advdemo.content.lessons import read_lessons
from tests.support.networks import IMAGE, build_tiny_model

# From this ratio of class areas on, the page warns that two results cannot be compared.
MAX_AREA_RATIO = 1.1


@pytest.mark.slow
def test_robust_training_lesson_compares_models_that_see_equal_class_areas():
    (lesson,) = [lesson for lesson in read_lessons() if lesson.title.startswith("Robust training")]
    standard, robust = (
        advdemo.predict(experiment.get_paths()[0], experiment.recipe["model"]).classes
        for experiment in lesson.experiments[:2]
    )
    erased_class = lesson.experiments[0].recipe["erase"]
    assert 1 / MAX_AREA_RATIO < standard[erased_class] / robust[erased_class] < MAX_AREA_RATIO
    assert robust["Pedestrian"] < standard["Pedestrian"] / 2


@pytest.mark.parametrize("method", ["pgd", "smallest-l2", "fewest-pixels"])
def test_remarks_give_the_three_norms_that_the_norms_lesson_quotes(method):
    result = advdemo.attack(IMAGE, build_tiny_model("classification"), method=method, iterations=5)
    perturbation = result.adversarial.astype(int) - IMAGE
    linf, l2, l0 = (
        np.abs(perturbation).max(),
        np.linalg.norm(perturbation),
        perturbation.any(axis=2).sum(),
    )
    assert f"L∞ {linf}, L2 {l2:,.1f}, L0 {l0:,} pixel" in result.remarks
