"""Loaders for the networks in `architectures`, which need neither timm nor transformers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from advdemo.imaging.resize import resize_and_center_crop
from advdemo.models import camvid
from advdemo.models.architectures.mobilenet import Classifier
from advdemo.models.architectures.segmenters import DeepLab, MobileSegmenter
from advdemo.models.class_names import read_imagenet_names
from advdemo.models.model import CLASSIFICATION, Model
from advdemo.paths import ASSETS

Architecture = Callable[[int], nn.Module]
"""Builds a network from its class count."""


def _load_network(architecture: Architecture, class_count: int, weights_path: Path) -> nn.Module:
    """Build `architecture` with the weights in a safetensors file, skipping initialisation."""
    with torch.device("meta"):
        network = architecture(class_count)
    network.load_state_dict(load_file(weights_path), assign=True)
    return network


def _load_camvid_model(name: str, file_name: str, architecture: Architecture, stride: int) -> Model:
    """Load the CamVid segmenter whose weights are `file_name` in the package's assets."""
    network = _load_network(architecture, len(camvid.CLASSES), ASSETS / "weights" / file_name)
    colours = list(camvid.COLOURS.values())
    return Model(network, camvid.CLASSES, name=name, label_colours=colours, stride=stride)


load_deeplab = partial(_load_camvid_model, architecture=DeepLab, stride=16)
load_mobile = partial(_load_camvid_model, architecture=MobileSegmenter, stride=32)


def load_mobilenet(name: str, repository: str) -> Model:
    """Load the MobileNetV3-Small ImageNet classifier with weights from the hub's `repository`."""
    from advdemo.models.loaders.pretrained import PretrainedSource

    classes = read_imagenet_names()
    weights_path = PretrainedSource(repository, display_name=name).get_weights_path()
    network = _load_network(Classifier, len(classes), weights_path)
    return Model(network, classes, name=name, task=CLASSIFICATION, prepare=resize_and_center_crop)
