"""Tiny networks with random weights, one for each task, so that invariants run in milliseconds."""

from functools import cache

import numpy as np
import torch
from scipy import ndimage
from torch import nn

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.tasks.registry import get_task

SIDE = 32
CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]
NORMALIZATION = {"mean": [0.5] * 3, "std": [0.25] * 3}
# Smooth, and away from 0 and 255.
IMAGE = ndimage.zoom(np.random.default_rng(0).uniform(30, 225, (4, 4, 3)), (8, 8, 1), order=1)
IMAGE = IMAGE.astype(np.uint8)


def build_frozen_model(network, classes, **settings):
    return advdemo.Model(network, classes, **settings).eval().requires_grad_(False)


def _build_feature_layers():
    return [nn.Conv2d(3, 16, 5, padding=2, bias=False), nn.Tanh()]


class TinyDetector(nn.Module):
    """A detector with one query per image quadrant. It detects two ants and a bee in IMAGE."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(*_build_feature_layers(), nn.Conv2d(16, 3, SIDE // 2, SIDE // 2))
        self.register_buffer("offsets", torch.zeros(4, 3))
        centres = torch.tensor([[1, 1], [3, 1], [1, 3], [3, 3]]) / 4
        self.register_buffer("boxes", torch.cat([centres, torch.full((4, 2), 0.4)], dim=1))
        target_log_odds = torch.tensor([[1.5, -2, -2], [1.2, -2, -2], [-2, 2, -2], [-2, -2, -2]])
        image = (torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
        self.offsets = target_log_odds - self(image)[0, :, :3].detach()

    def forward(self, images):
        log_odds = 12 * self.body(images).flatten(2).mT + self.offsets
        return torch.cat([log_odds, self.boxes.expand(len(log_odds), -1, -1)], dim=2)


@cache
def build_tiny_model(task):
    torch.manual_seed(0)
    if task == "detection":
        return build_frozen_model(
            TinyDetector(), CLASSES[:3], task=task, stride=None, **NORMALIZATION
        )
    head = nn.Conv2d(16, 4, 3, padding=1, bias=False)
    if task in ("classification", "multi-label"):
        head = nn.Conv2d(16, len(CLASSES), SIDE, bias=False)
    head.weight.data *= 8
    classes = CLASSES[: head.out_channels]
    return build_frozen_model(
        nn.Sequential(*_build_feature_layers(), head), classes, task=task, stride=1, **NORMALIZATION
    )


def list_methods(task):
    """Return the names of the attacks that support `task`."""
    return [
        name
        for name, spec in ATTACKS.items()
        if spec.supports_task(get_task(build_tiny_model(task)))
    ]


def get_goal_options(task):
    """Return options that set a valid goal for the tiny model of `task` on IMAGE."""
    if task in ("classification", "multi-label"):
        return {}
    class_names = list(advdemo.predict(IMAGE, build_tiny_model(task)).classes)
    return {"erase": class_names[-1 if task == "segmentation" else 1]}


class ScriptedNetwork(nn.Module):
    """Returns `before` for IMAGE and `after` for any other image, with a small nonzero gradient."""

    def __init__(self, before, after):
        super().__init__()
        self.register_buffer("outputs", torch.stack([before, after]).float())
        self.register_buffer("clean_image", torch.tensor(IMAGE).permute(2, 0, 1) / 255)

    def forward(self, images):
        differs = (images - self.clean_image).abs().flatten(1).amax(dim=1) > 1e-4
        outputs = self.outputs[differs.long()]
        brightness = (images.mean(dim=(1, 2, 3)) - 0.5).view(-1, *[1] * (outputs.ndim - 1))
        return outputs + 1e-4 * brightness * torch.linspace(0, 1, outputs[0].numel()).view_as(
            outputs[0]
        )


def build_scripted_model(task, before, after, classes=CLASSES):
    settings = {"mean": [0] * 3, "std": [1] * 3, "stride": None}
    return build_frozen_model(ScriptedNetwork(before, after), classes, task=task, **settings)
