"""Compositing of a circular patch."""

import pytest

from advdemo.imaging.patch_transform import PatchPlacement, compute_patch_coverage


@pytest.mark.parametrize(("x", "y"), [(-50, 10), (10, -50), (90, 10), (10, 90)])
def test_patch_coverage_is_zero_for_placement_outside_image(x, y):
    coverage = compute_patch_coverage(PatchPlacement(x, y, diameter=8), (40, 30))
    assert coverage.shape == (30, 40)
    assert not coverage.any()
