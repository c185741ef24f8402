"""torchvision's segmenters, trained on COCO with Pascal VOC's classes."""

import urllib.request
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import torch
import torchvision
from torch import Tensor

from advdemo.imaging import resize
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.hub import CONNECT_TIMEOUT_SECONDS, build_download_error
from advdemo.models.model import Model
from advdemo.models.palettes import get_voc_colour

_DISPLAY_NAMES = {
    "__background__": "background",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
    "tvmonitor": "monitor",
}


def _download_state_dict(name: str, url: str) -> dict[str, Tensor]:
    """Return the state dict at `url` through torch.hub's cache, or raise InputError."""
    try:
        if not Path(torch.hub.get_dir(), "checkpoints", Path(url).name).exists():
            # torch.hub has no timeout, and would wait for minutes on a network that drops packets.
            probe = urllib.request.Request(url, headers={"User-Agent": "torch.hub"}, method="HEAD")
            urllib.request.urlopen(probe, timeout=CONNECT_TIMEOUT_SECONDS).close()
        return torch.hub.load_state_dict_from_url(
            url, map_location="cpu", progress=False, check_hash=True, weights_only=True
        )
    except (OSError, RuntimeError) as error:
        raise build_download_error(name, urlsplit(url).netloc) from error


def load_registered(name: str, architecture: str) -> Model:
    """Load torchvision's `architecture` with its default weights, as the model `name`."""
    weights = torchvision.models.get_model_weights(architecture)["DEFAULT"]
    classes = [_DISPLAY_NAMES.get(category, category) for category in weights.meta["categories"]]
    state = _download_state_dict(name, weights.url)
    network = torchvision.models.get_model(
        architecture, weights_backbone=None, num_classes=len(classes)
    )
    # The auxiliary head is used only in training.
    network.load_state_dict({key: state[key] for key in state if not key.startswith("aux_")})
    transforms = weights.transforms()
    return Model(
        Adapter(network),
        classes,
        name=name,
        label_colours=[get_voc_colour(index) for index in range(len(classes))],
        mean=transforms.mean,
        std=transforms.std,
        prepare=partial(resize.resize_shorter_side, side=transforms.resize_size[0]),
        stride=16,
    )
