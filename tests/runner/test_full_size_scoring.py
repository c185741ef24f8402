"""`score` checks ε on the full-size pixels, before any resizing."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

import advdemo
from advdemo.runner.scoring import parse_scoring_config, score_sample
from tests.support.colour_profiles import build_display_p3_profile
from tests.support.predictions import build_linear_model

MODEL = build_linear_model(
    torch.zeros(2, 3, 8, 8), [1, 0], prepare=lambda image: image.resize((8, 8))
)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def build_image_pair():
    """Return two 12-megapixel images that differ by 16, in the last pixel only."""
    original = np.full((3000, 4000, 3), 100, np.uint8)
    adversarial = original.copy()
    adversarial[-1, -1] += 16
    return original, adversarial


def encode_source(pixels, kind, path):
    """Return `pixels` as a .npy file, or as a Pillow image with the feature that `kind` names."""
    if kind == "npy":
        np.save(path.with_suffix(".npy"), pixels[..., 0].astype(np.float32) / 255)
        return path.with_suffix(".npy")
    image = Image.fromarray(np.rot90(pixels) if kind == "exif" else pixels)
    if kind == "exif":
        image.getexif()[0x0112] = 6
    if kind == "icc":
        image.info["icc_profile"] = SRGB_PROFILE
    return image.convert("RGBA") if kind == "alpha" else image


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "icc", "alpha", "exif", "npy"])
def test_score_checks_epsilon_at_full_size(tmp_path, kind):
    original, adversarial = build_image_pair()
    adversarial = encode_source(adversarial, kind, tmp_path / "adversarial")
    with pytest.raises(advdemo.InputError, match="exceeds ε = 4 by 12"):
        advdemo.score(original, adversarial, MODEL, epsilon=4)
    result = advdemo.score(original, adversarial, MODEL, epsilon=16)
    assert result.metrics["linf_before_resizing"] == 16


@pytest.mark.slow
def test_score_finds_no_change_in_an_identical_wide_gamut_pair():
    image = Image.fromarray(np.full((3000, 4000, 3), (0, 200, 0), np.uint8))
    image.paste((200, 0, 200), mask=Image.fromarray(np.tile([True, False], (3000, 2000))))
    image.info["icc_profile"] = build_display_p3_profile()
    metrics = advdemo.score(image, image.copy(), MODEL, epsilon=0).metrics
    assert (metrics["linf"], metrics["linf_before_resizing"]) == (0, 0)


@pytest.mark.slow
def test_grading_checks_epsilon_at_full_size(tmp_path):
    original, adversarial = build_image_pair()
    Image.fromarray(adversarial).save(tmp_path / "ada.png", compress_level=1)
    (row,) = advdemo.score(original, tmp_path, MODEL, epsilon=4).rows
    assert row["status"] == "exceeds epsilon"


def test_score_sample_claims_no_bound_for_resized_uploads():
    original, adversarial = (
        advdemo.predict(pixels[-64:, -64:], MODEL) for pixels in build_image_pair()
    )
    (note,) = score_sample(original, adversarial, parse_scoring_config({})).notes
    assert "the uploaded files may differ by more" in note
    with pytest.raises(advdemo.InputError, match="ε = 4 cannot be checked"):
        score_sample(original, adversarial, parse_scoring_config({"epsilon": 4}))
