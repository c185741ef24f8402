"""Modules that return several outputs, or a detector's."""

from collections import namedtuple

import pytest
import torch
import torchvision
from torch import nn

import advdemo
from tests.support.networks import CLASSES, IMAGE, build_tiny_model

InceptionOutputs = namedtuple("InceptionOutputs", ["logits", "aux_logits"])


class PackedClassifier(nn.Module):
    """Returns `pack(features, logits)`, with 64 features and 8 logits."""

    def __init__(self, pack):
        super().__init__()
        self.pack, self.network = pack, build_tiny_model("classification").network

    def forward(self, images):
        return self.pack(images.flatten(1)[:, :64] - 0.5, self.network(images).flatten(1))


def load_packed(pack, **arguments):
    return advdemo.load_model(PackedClassifier(pack), input_size=(32, 32), **arguments)


@pytest.mark.parametrize(
    ("pack", "arguments"),
    [
        (lambda features, logits: (features, logits), {"classes": CLASSES}),
        (lambda features, logits: (features, logits), {"output_key": 1}),
        (lambda features, logits: [features, logits], {"output_key": -1}),
        (lambda features, logits: {"embedding": features, "y": logits}, {"classes": CLASSES}),
        (lambda features, logits: {"out": features, "y": logits}, {"output_key": "y"}),
        (lambda features, logits: {"aux": -logits, "out": logits}, {}),
        (lambda features, logits: InceptionOutputs(logits, -logits), {}),
        (lambda features, logits: (logits, None, [features]), {}),
    ],
)
def test_load_model_selects_the_logits(pack, arguments):
    expected = advdemo.predict(IMAGE, load_packed(lambda features, logits: logits)).logits
    assert torch.equal(advdemo.predict(IMAGE, load_packed(pack, **arguments)).logits, expected)


@pytest.mark.parametrize(
    ("pack", "arguments", "message"),
    [
        (lambda *outputs: outputs, {}, "0 is 1×64, 1 is 1×8.*output_key="),
        (lambda _, logits: (-logits, logits), {"classes": CLASSES}, "0 is 1×8, 1 is 1×8"),
        (lambda *outputs: outputs, {"output_key": 2}, "output_key=2.*valid keys: 0, 1"),
    ],
)
def test_load_model_lists_the_outputs_if_none_is_selected(pack, arguments, message):
    with pytest.raises(advdemo.InputError, match=message):
        load_packed(pack, **arguments)


class YoloLikeDetector(nn.Module):
    """Takes sides in multiples of 32, and returns (N×84×anchors, feature maps) as YOLOv8 does."""

    def forward(self, images):
        features = nn.functional.pixel_unshuffle(images, 32)[:, :84]
        return features.flatten(2), [features]


def test_yolo_detector_is_rejected_with_the_supported_models():
    with pytest.raises(advdemo.InputError, match=r"1×84×\d+.*YOLO.*transformers detector"):
        advdemo.predict(IMAGE[:30, :27], YoloLikeDetector())


@pytest.mark.slow
def test_torchvision_detector_is_rejected_with_the_supported_models():
    detector = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=2
    )
    with pytest.raises(advdemo.InputError, match=r"is a detector.*transformers detector"):
        advdemo.load_model(detector)
