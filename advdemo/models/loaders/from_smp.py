"""Segmenters from segmentation-models-pytorch."""

from functools import partial
from typing import Any

import numpy as np
import segmentation_models_pytorch as smp
from PIL import Image
from safetensors.torch import load_model
from timm.layers import to_2tuple

from advdemo.errors import InputError
from advdemo.imaging import resize
from advdemo.models.class_names import declares_multi_label, read_class_names
from advdemo.models.loaders import introspection
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.pretrained import PretrainedSource
from advdemo.models.model import IMAGENET_MEAN, IMAGENET_STD, Model

TRANSFORMS_FILE = "albumentations_config_eval.json"
_METADATA_KEYS = ("_model_class", "label_names", "id2label", "mean", "std", "problem_type")


def _read_normalization(source: PretrainedSource, config: dict[str, Any]) -> dict[str, Any]:
    """Return `mean` and `std` from `config`, else the albumentations pipeline, else ImageNet's."""
    if "mean" not in config and source.find_file(TRANSFORMS_FILE):
        for step in source.read_json(TRANSFORMS_FILE)["transform"]["transforms"]:
            if step["__class_fullname__"].endswith("Normalize"):
                scale = step["max_pixel_value"] / 255
                return {key: np.multiply(step[key], scale).tolist() for key in ("mean", "std")}
    return {"mean": config.get("mean", IMAGENET_MEAN), "std": config.get("std", IMAGENET_STD)}


def _get_fixed_size(network: Any, config: dict[str, Any]) -> resize.Size:
    """Return the input size of a fixed-size timm encoder: `img_size`, or its pretraining size."""
    encoder_config = getattr(getattr(network.encoder, "model", None), "pretrained_cfg", {})
    height, width = to_2tuple(
        config.get("img_size") or encoder_config.get("input_size", (3, 224, 224))[1:]
    )
    return width, height


def load_pretrained(source: PretrainedSource, config: dict[str, Any]) -> Model:
    """Load a segmenter saved by segmentation-models-pytorch, whose config.json is `config`."""
    weights_path = source.get_weights_path()
    is_multi_label = config.get("activation") == "sigmoid" or declares_multi_label(config)
    if is_multi_label and config.get("classes", 1) > 1:
        raise InputError(
            f"{source.name} is a multi-label segmenter, with an independent sigmoid for each "
            "class, which is not supported. If each pixel has exactly one class, remove "
            '"activation" and "problem_type" from its config.json.'
        )
    arguments = {key: value for key, value in config.items() if key not in _METADATA_KEYS}
    # The saved weights replace the pretrained encoder's, and attacks need the raw logits.
    arguments |= {"encoder_weights": None, "activation": None}
    network = smp.MODEL_ARCHITECTURES_MAPPING[config["_model_class"].lower()](**arguments)
    load_model(network, weights_path)
    stride = network.encoder.output_stride
    adapter = Adapter(network.eval(), multiple=stride if 32 % stride else 32)
    # With `aux_params`, a classification head's output follows the mask.
    adapter.output_key = 0
    sizing: dict[str, Any] = {}
    if not introspection.accepts_multiples_of(adapter, 3, adapter.multiple):
        adapter.multiple = 1
        size = _get_fixed_size(network, config)
        if error := introspection.get_forward_error(adapter, introspection.InputSpec(3, size)):
            raise error
        prepare = partial(Image.Image.resize, size=size, resample=Image.Resampling.BILINEAR)
        sizing = {"prepare": prepare, "stride": None}
    return Model(
        adapter,
        read_class_names(config, config.get("classes", 1)),
        name=source.name,
        **_read_normalization(source, config),
        **sizing,
    )
