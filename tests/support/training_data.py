"""Images and a model with a known optimum, for the tests of `learn` and `apply`."""

import numpy as np
import torch
from PIL import Image

from tests.support.networks import IMAGE, build_frozen_model

NOISE_OPTIONS = {"method": "universal", "epsilon": 12}


def write_images(directory, count, first_index=0):
    """Write `count` slightly different copies of IMAGE as 000.png, 001.png and so on."""
    directory.mkdir(exist_ok=True)
    for index in range(first_index, first_index + count):
        noise = np.random.default_rng(index).integers(-3, 4, IMAGE.shape)
        Image.fromarray((IMAGE + noise).astype(np.uint8)).save(directory / f"{index:03}.png")
    return directory


def build_red_classifier(channels=3):
    """Return a model that predicts "red" if enough of an image is red (bright, for 1 channel)."""
    layer = torch.nn.Conv2d(channels, 2, 1)
    weights = torch.tensor([[0.0, 0, 0], [1, -0.5, -0.5]])[:, :channels, None, None]
    bias = torch.tensor([0.09, -0.45 if channels == 1 else 0])
    layer.load_state_dict({"weight": weights, "bias": bias})
    network = torch.nn.Sequential(layer, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    settings = {"mean": [0] * channels, "std": [1] * channels, "channels": channels}
    return build_frozen_model(network, ["plain", "red"], task="classification", **settings)
