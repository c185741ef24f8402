"""timm's classifiers."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any

import timm
from PIL import Image
from torch import nn
from torchvision.transforms import Compose

from advdemo.errors import InputError
from advdemo.imaging import resize
from advdemo.models.class_names import (
    IMAGENET_CLASS_COUNT,
    declares_multi_label,
    read_class_names,
    read_imagenet_names,
)
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.pretrained import PretrainedSource
from advdemo.models.loaders.wrappers import unwrap_module
from advdemo.models.model import CLASSIFICATION, MULTI_LABEL, Model


def _resize_and_crop(image: Image.Image, size: resize.Size, transform: Compose) -> Image.Image:
    """Apply timm's resize and crop `transform`, unless `image` already has `size`."""
    return image if image.size == size else transform(resize.crop_extreme_aspect(image))


def _to_channel_count(values: Sequence[float], channel_count: int) -> Sequence[float]:
    """Average a mean or std that has another length, as timm's data loaders do."""
    return values if len(values) == channel_count else [fmean(values)] * channel_count


def _build_classifier(
    name: str,
    network: nn.Module,
    classes: list[str],
    data_config: dict[str, Any],
    task: str = CLASSIFICATION,
) -> Model:
    """Wrap `network` in a Model with the resizing and normalisation of timm's `data_config`."""
    # The last two transforms convert to a tensor and normalise, which Model does itself.
    geometry = Compose(timm.data.create_transform(**data_config).transforms[:-2])
    channel_count, height, width = data_config["input_size"]
    if channel_count not in (1, 3):
        raise InputError(
            f"The timm model takes {channel_count} input channels; only 1 or 3 are supported."
        )
    return Model(
        network,
        classes,
        name=name,
        task=task,
        channels=channel_count,
        mean=_to_channel_count(data_config["mean"], channel_count),
        std=_to_channel_count(data_config["std"], channel_count),
        prepare=partial(_resize_and_crop, size=(width, height), transform=geometry),
    )


def load_registered(name: str, repository: str) -> Model:
    """Load the ImageNet classifier in the hub's `repository`, as the model `name`."""
    weights_path = PretrainedSource(repository, display_name=name).get_weights_path()
    network = timm.create_model(repository.removeprefix("timm/"), checkpoint_path=weights_path)
    return _build_classifier(
        name, network, read_imagenet_names(), timm.data.resolve_model_data_config(network)
    )


def wrap_timm_model(
    adapter: Adapter, name: str = "", config: dict[str, Any] | None = None
) -> Model:
    """Return a Model for an adapted timm network, from `config` or else its `pretrained_cfg`."""
    network: Any = unwrap_module(adapter.network)
    config = config or network.pretrained_cfg
    classes = read_class_names(config, network.num_classes)
    if network.num_classes == IMAGENET_CLASS_COUNT and not config.get("label_names"):
        classes = read_imagenet_names()
    data_config = timm.data.resolve_model_data_config(network)
    # Older releases of timm leave `input_size` at 3 channels when they save another `in_chans`.
    if channel_count := (config.get("model_args") or {}).get("in_chans"):
        data_config["input_size"] = (channel_count, *data_config["input_size"][1:])
    task = MULTI_LABEL if adapter.is_multi_label else CLASSIFICATION
    return _build_classifier(name, adapter, classes, data_config, task)


def load_pretrained(source: PretrainedSource, config: dict[str, Any]) -> Model:
    """Load a classifier saved by timm, whose config.json is `config`."""
    directory = source.require_file("config.json").parent
    network = timm.create_model(f"local-dir:{directory}", checkpoint_path=source.get_weights_path())
    adapter = Adapter(network)
    adapter.is_multi_label = declares_multi_label(config) and config.get("num_classes") != 1
    return wrap_timm_model(adapter, source.name, config)
