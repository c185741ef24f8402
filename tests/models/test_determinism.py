"""Models whose output is random are rejected."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

import advdemo
from tests.support.networks import (
    CLASSES,
    IMAGE,
    NORMALIZATION,
    build_frozen_model,
    build_tiny_model,
)

PRIVATE_RNG = np.random.default_rng(0)
RANDOM_TRANSFORMS = {
    "functional dropout": lambda images: F.dropout(images, 0.5),
    "weak noise": lambda images: images + 0.01 * torch.randn_like(images),
    "stochastic depth": lambda images: images * (torch.rand(()) > 0.2),
    "numpy": lambda images: images * np.random.rand(),
    "python": lambda images: images * random.random(),
    "private generator": lambda images: images * PRIVATE_RNG.random(),
}


class TransformedClassifier(nn.Module):
    def __init__(self, transform):
        super().__init__()
        self.transform, self.network = transform, build_tiny_model("classification").network

    def forward(self, images):
        return self.network(self.transform(images))


@pytest.mark.parametrize("transform", RANDOM_TRANSFORMS.values(), ids=RANDOM_TRANSFORMS)
def test_load_model_rejects_random_module_and_preserves_rng_state(transform):
    module = TransformedClassifier(transform)
    torch.manual_seed(0)
    expected_states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    with pytest.raises(advdemo.InputError, match=r"is random.*dropout"):
        advdemo.load_model(module, input_size=(32, 32))
    assert torch.equal(torch.get_rng_state(), expected_states[0])
    np.testing.assert_equal(np.random.get_state(), expected_states[1])
    assert random.getstate() == expected_states[2]


def test_attack_and_evaluate_reject_random_hand_built_model(tmp_path):
    module = TransformedClassifier(RANDOM_TRANSFORMS["functional dropout"])
    model = build_frozen_model(module, CLASSES, task="classification", **NORMALIZATION)
    with pytest.raises(advdemo.InputError, match="is random"):
        advdemo.attack(IMAGE, model, method="noise", epsilon=0)
    (tmp_path / "images").mkdir()
    Image.fromarray(IMAGE).save(tmp_path / "images/image.png")
    with pytest.raises(advdemo.InputError, match="is random"):
        advdemo.evaluate(tmp_path / "images", tmp_path / "out", model, method="noise")


@pytest.mark.parametrize(
    "transform", [nn.Dropout(0.5), lambda images: images + 0 * torch.rand_like(images)]
)
def test_module_that_is_deterministic_in_eval_mode_is_accepted(transform):
    actual = advdemo.predict(IMAGE, TransformedClassifier(transform)).classes
    assert actual == advdemo.predict(IMAGE, TransformedClassifier(nn.Identity())).classes


@pytest.mark.parametrize("command", ["evaluate", "learn", "apply"])
def test_determinism_check_costs_two_passes_per_call(command, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    for index in range(5):
        Image.fromarray(IMAGE + index).save(directory / f"{index}.png")

    def count_forward_passes(is_shared):
        model = build_frozen_model(
            TransformedClassifier(nn.Identity()), CLASSES, task="classification", **NORMALIZATION
        )
        model.is_shared = is_shared
        calls, out = [], tmp_path / f"out-{is_shared}"
        model.register_forward_hook(lambda *_: calls.append(None))
        if command == "evaluate":
            advdemo.evaluate(directory, out, model, method="noise")
        elif command == "learn":
            advdemo.learn(directory, model, method="universal", iterations=1)
        else:
            advdemo.apply("toaster", directory, model, out=out, target="ant")
        return len(calls)

    # A cached model is never checked, so it gives the baseline.
    assert count_forward_passes(is_shared=False) == count_forward_passes(is_shared=True) + 2


def test_each_call_checks_a_modified_model_again():
    module = TransformedClassifier(lambda images: images)
    model = build_frozen_model(module, CLASSES, task="classification", **NORMALIZATION)
    advdemo.predict(IMAGE, model)
    module.transform = RANDOM_TRANSFORMS["functional dropout"]
    with pytest.raises(advdemo.InputError, match="is random"):
        advdemo.predict(IMAGE, model)
