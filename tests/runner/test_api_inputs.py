"""The forms of image, model and class that the public calls accept, and their notebook output."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from tests.support.custom_attacks import GREY_IMAGE, MODEL

RANDOM_IMAGE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
TENSOR = torch.from_numpy(RANDOM_IMAGE).permute(2, 0, 1)


@pytest.mark.parametrize(
    "source",
    [
        TENSOR,
        TENSOR / 255,
        (TENSOR / 255)[None].requires_grad_(),
        (TENSOR / 255).half(),
        RANDOM_IMAGE / 255,
        TENSOR.numpy() / 255,
        torch.from_numpy(RANDOM_IMAGE),
    ],
)
def test_predict_reads_equivalent_tensors_and_arrays_identically(source):
    assert np.array_equal(advdemo.predict(source, MODEL).original, RANDOM_IMAGE)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (TENSOR / 64 - 2, "undo any normalisation"),
        (TENSOR.float(), "divide by 255"),
        (TENSOR * torch.nan, "NaN"),
        (TENSOR.long(), "int64"),
        (torch.zeros(2, 3, 8, 8), "pass one image"),
        (io.StringIO(), "mode 'rb'"),
    ],
)
def test_predict_rejects_invalid_images_with_the_cause(source, expected):
    with pytest.raises(advdemo.InputError, match=expected):
        advdemo.predict(source, MODEL)


def test_attack_accepts_a_file_object_a_plain_module_and_a_class_index(tmp_path):
    Image.fromarray(GREY_IMAGE).save(tmp_path / "image.png")
    with (tmp_path / "image.png").open("rb") as file:
        for target in (1, np.int64(1), torch.tensor([1]), "1"):
            result = advdemo.attack(file, MODEL.network, target=target, epsilon=4, iterations=4)
            assert result.succeeded and result.recipe.target == "class 1"
    with pytest.raises(advdemo.InputError, match="index from 0 to 1"):
        advdemo.attack(GREY_IMAGE, MODEL, target=-1)


def test_attack_reads_an_integer_as_an_index_even_if_class_names_are_digits():
    for label, expected in [(0, "1"), ("0", "0")]:
        result = advdemo.attack(GREY_IMAGE, MODEL.network, classes=["1", "0"], label=label)
        assert result.recipe.label == expected


def test_flat_classifier_returns_2d_logits_and_resolves_to_its_model():
    flat = MODEL.flat()
    image = torch.full((1, 3, 8, 8), 128 / 255)
    assert MODEL(image).shape == (1, 2, 1, 1) and not flat.training
    assert torch.equal(flat(image), MODEL(image)[..., 0, 0])
    assert advdemo.predict(GREY_IMAGE, flat).model is MODEL


def test_results_have_a_short_repr_and_a_png():
    result = advdemo.attack(GREY_IMAGE, MODEL)
    prediction = advdemo.predict(GREY_IMAGE, MODEL)
    for value in (
        result,
        prediction,
        result.after,
        result.history,
        advdemo.survive(result, "jpeg"),
    ):
        assert len(repr(value)) < 300
    assert result._repr_png_().startswith(b"\x89PNG") and prediction._repr_png_().startswith(
        b"\x89PNG"
    )
