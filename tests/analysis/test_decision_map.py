"""The decision map, checked against known boundaries and against the reference model."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import advdemo
from advdemo.analysis.decision_grid import (
    CENTRE_INDEX,
    GRID_SIDE,
    POINTS_PER_UNIT,
    UNKNOWN,
    DecisionGrid,
)
from advdemo.analysis.perturbation_plane import PerturbationPlane
from tests.support.paths import CAT
from tests.support.predictions import build_linear_model, predict_labels

GREY_IMAGE = np.full((8, 8, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def result():
    """Class 1 wins once all values have moved by 20 levels the right way, and class 2 by 50."""
    signs = torch.from_numpy(np.random.default_rng(0).choice((-1.0, 1.0), (3, 8, 8))).float()
    weights = torch.stack([0 * signs, signs, 2 * signs])
    bias = -(weights.sum(dim=(1, 2, 3)) * 128 + signs.numel() * torch.tensor([0, 20, 70])) / 255
    model = build_linear_model(weights, bias)
    return advdemo.attack(GREY_IMAGE, model, epsilon=64, alpha=16, iterations=4, target="class 2")


@pytest.fixture(scope="module")
def decision_map(result):
    return advdemo.decision_map(result, seconds=math.inf)


def test_decision_map_finds_the_known_boundaries_of_a_linear_model(decision_map):
    along = (np.arange(GRID_SIDE) - CENTRE_INDEX) / POINTS_PER_UNIT * 64
    # In the corners, values are clipped to 0–255.
    is_clear = (along != 20) & (along != 50) & (abs(along) + abs(along)[:, None] < 128)
    assert (decision_map.grid.regions == np.digitize(along, (20, 50)))[is_clear].all()
    assert decision_map.grid.is_complete and decision_map.grid.point_count < GRID_SIDE**2 / 6
    assert decision_map.boundaries == (pytest.approx(21 / 64, abs=1 / 64), None)
    assert [entry.name for entry in decision_map.legend] == ["class 0", "class 2", "class 1"]
    assert tuple(decision_map.pixels[0, -1]) == decision_map.legend[1].colour
    assert decision_map.png().startswith(b"\x89PNG")


def test_plane_path_and_budget_outline_match_the_images(result, decision_map):
    assert decision_map.plane.path == [(0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (1, 0)]
    assert np.array_equal(decision_map.image(0), result.original)
    assert np.array_equal(decision_map.image(1), result.adversarial)
    for along, across in decision_map.plane.budget_outline[::20]:
        inside, outside = (
            decision_map.image(scale * along, scale * across) for scale in (0.99, 1.03)
        )
        assert abs(inside - 128.0).max() <= 64 < abs(outside - 128.0).max()


def test_plane_random_direction_is_orthogonal_with_equal_norms(erased):
    plane = PerturbationPlane.from_record(erased)
    perturbation = plane.perturbation.astype(float)
    direction = plane.random_direction.astype(float)
    assert np.array_equal(abs(perturbation), abs(direction))
    assert abs(np.vdot(perturbation, direction)) < 1e-3 * np.vdot(perturbation, perturbation)
    # Plain rounding would give the original here.
    small_offset = plane.build_image(1 / 32) - erased.original.astype(float)
    assert np.vdot(small_offset, perturbation) / np.vdot(
        perturbation, perturbation
    ) == pytest.approx(1 / 32, rel=0.1)


def test_grid_refined_incrementally_equals_one_refined_at_once(decision_map):
    grid = DecisionGrid().refine(decision_map.plane, 0)
    assert grid.point_count == 1 and (grid.regions == UNKNOWN).mean() > 0.9
    while not grid.is_complete:
        grid = grid.refine(decision_map.plane, 0.02)
    assert np.array_equal(grid.regions, decision_map.grid.regions)


def test_decision_map_rejects_a_zero_perturbation(result):
    with pytest.raises(advdemo.InputError, match="changed nothing"):
        advdemo.decision_map(replace(result, history=result.history[:1]))


@pytest.mark.slow
def test_segmenter_map_bands_follow_the_net_erased_fraction(erased):
    plane = PerturbationPlane.from_record(erased)
    grid = DecisionGrid()
    for _ in range(12):
        grid = grid.refine(plane, 0)
    bands = set()
    for row, column in np.argwhere(grid.measured != UNKNOWN):
        image = plane.build_image(
            (column - CENTRE_INDEX) / POINTS_PER_UNIT, (row - CENTRE_INDEX) / POINTS_PER_UNIT
        )
        erased_fraction = (
            1 - (predict_labels(image) == 9).sum() / (predict_labels(erased.original) == 9).sum()
        )
        band = np.digitize(erased_fraction, (0.1, 0.3, 0.5, 0.7, 0.9, 0.99))
        bands.add(band)
        assert grid.measured[row, column] == band
    assert len(bands) > 1


@pytest.mark.slow
def test_detector_map_spans_the_lowest_to_the_highest_band():
    options = {"erase": "cat", "method": "precise", "epsilon": 8, "iterations": 30, "size": 160}
    result = advdemo.attack(CAT, "detr", stop_when_fooled=True, **options)
    plane = PerturbationPlane.from_record(result)
    grid = DecisionGrid()
    for _ in range(3):
        grid = grid.refine(plane, 0)
    assert grid.measured[CENTRE_INDEX, CENTRE_INDEX] == 0
    assert grid.measured[CENTRE_INDEX, CENTRE_INDEX + POINTS_PER_UNIT] == 6


@pytest.mark.slow
def test_grid_interpolation_agrees_with_the_reference_model():
    decision_map = advdemo.decision_map(advdemo.attack(CAT, "mobilenetv3", epsilon=4), math.inf)
    model = advdemo.load_model("mobilenetv3")
    regions = decision_map.grid.regions
    points = np.random.default_rng(0).choice(
        np.argwhere(decision_map.grid.measured == UNKNOWN), 150
    )
    matches = [
        advdemo.predict(
            decision_map.image(*(point[::-1] - CENTRE_INDEX) / POINTS_PER_UNIT), model
        ).prediction.labels.item()
        == regions[tuple(point)]
        for point in points
    ]
    assert len(np.unique(regions)) > 1 and np.mean(matches) >= 0.99
