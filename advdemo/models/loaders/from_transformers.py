"""Classifiers, semantic segmenters and object detectors from transformers."""

from functools import partial
from typing import Any

import numpy as np
import transformers
from PIL import Image

from advdemo.errors import InputError, format_value
from advdemo.imaging import resize
from advdemo.models.class_names import declares_multi_label, read_class_names
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.detector_adapter import Detector
from advdemo.models.loaders.pretrained import PretrainedSource
from advdemo.models.model import CLASSIFICATION, DETECTION, MULTI_LABEL, SEGMENTATION, Model

_TASKS_BY_HEAD = {
    "ImageClassification": CLASSIFICATION,
    "SemanticSegmentation": SEGMENTATION,
    "ObjectDetection": DETECTION,
}
_SAFE_LOADING: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
# Model rescales and normalises the pixels itself, differentiably.
_GEOMETRY_ONLY = {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}


def _run_processor(image: Image.Image, processor: Any) -> Image.Image:
    """Return `image` after the processor's resize and crop, still in 8 bits."""
    pixels = processor(resize.crop_extreme_aspect(image), **_GEOMETRY_ONLY)["pixel_values"][0]
    return Image.fromarray(pixels.float().round().byte().permute(1, 2, 0).numpy())


def _resize_and_crop(image: Image.Image, processor: Any, size: resize.Size) -> Image.Image:
    """Apply the processor's resize and crop, unless `image` already has `size`."""
    return image if image.size == size else _run_processor(image, processor)


def _get_normalization(processor: Any) -> dict[str, Any]:
    """Return the `mean` and `std` for [0, 1] pixels that reproduce the processor's arithmetic."""
    scale = 1 / (255 * processor.rescale_factor) if processor.do_rescale else 1 / 255
    mean, std = np.zeros(3), np.ones(3)
    if processor.do_normalize:
        mean, std = mean + processor.image_mean, std * processor.image_std
    # EfficientNet's may shift the pixels first, and divides by the std a second time.
    if processor.do_rescale and getattr(processor, "rescale_offset", False):
        mean += 1
    if getattr(processor, "include_top", False):
        std *= processor.image_std
    return {"mean": (scale * mean).tolist(), "std": (scale * std).tolist()}


def _load_network(source: PretrainedSource, head: str) -> Any:
    """Load `source` with `AutoModelFor<head>`. Raises InputError if weights are missing."""
    # Suppress the table of unused weights that transformers would print.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        network, loading_info = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
            source.get_weights_path().parent,
            use_safetensors=True,
            output_loading_info=True,
            **_SAFE_LOADING,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise InputError(
            f"{source.name} has no weights for {format_value(missing_keys)}; "
            "save the whole model again."
        )
    return network


def _get_detector_sizing(config: Any, processor: Any) -> dict[str, Any]:
    """Return the Model arguments for a detector's working size, without processor upscaling."""
    trained_height = processor.size.get("height")
    if config.model_type == "rf_detr":
        # Its attention windows are laid out correctly only on a square of whole windows.
        backbone = config.backbone_config
        multiple = backbone.num_windows * backbone.patch_size
        side = (trained_height or backbone.image_size) // multiple * multiple
        prepare = partial(Image.Image.resize, size=(side, side), resample=processor.resample)
        return {"prepare": prepare, "stride": None}
    # A detector trained at one size, such as RT-DETR, needs feature maps that halve evenly.
    multiple = 32 if trained_height else 1
    return {"prepare": partial(resize.shrink_image, multiple=multiple), "multiple": multiple}


def load_registered(name: str, repository: str) -> Model:
    """Load the transformers model in the hub's `repository`, as the model `name`."""
    source = PretrainedSource(repository, display_name=name)
    model = load_pretrained(source, source.read_json("config.json"))
    model.name = name
    return model


def load_pretrained(source: PretrainedSource, config: dict[str, Any]) -> Model:
    """Load a classifier, segmenter or detector saved by transformers, with config.json `config`."""
    transformers.logging.disable_progress_bar()
    architecture = "".join(config.get("architectures", []))
    head = next((head for head in _TASKS_BY_HEAD if head in architecture), None)
    if head is None:
        raise InputError(
            f"{source.name} has the architecture {architecture!r}, which is not an image "
            "classifier, a semantic segmenter or an object detector."
        )
    if config.get("problem_type") == "regression":
        raise InputError(f'{source.name} has problem_type "regression", so it has no classes.')
    task = _TASKS_BY_HEAD[head]
    directory = source.require_file("preprocessor_config.json").parent
    processor: Any = transformers.AutoImageProcessor.from_pretrained(directory, **_SAFE_LOADING)
    network = _load_network(source, head)
    output_count = network.config.num_labels
    classes = read_class_names({"id2label": network.config.id2label}, output_count)
    normalization = _get_normalization(processor)
    if task == DETECTION:
        # A detector with a single output has no background class.
        classes = classes[-output_count:]
        sizing = _get_detector_sizing(network.config, processor)
        return Model(
            Detector(network), classes, name=source.name, task=task, **sizing, **normalization
        )

    adapter = Adapter(network, is_bgr=bool(getattr(processor, "do_flip_channel_order", False)))
    if declares_multi_label(config) and output_count > 1:
        if task == SEGMENTATION:
            raise InputError(f"{source.name} is a multi-label segmenter, which is not supported.")
        adapter.is_multi_label = True
        task = MULTI_LABEL
    # The adapter and the normalisation above replace these two steps.
    processor.do_flip_channel_order = False
    processor.include_top = False
    size = _run_processor(Image.new("RGB", (64, 64)), processor).size
    prepare: Any = partial(_resize_and_crop, processor=processor, size=size)
    if task == SEGMENTATION:
        # A crop would cut off part of the label image.
        prepare = partial(Image.Image.resize, size=size, resample=processor.resample)
    # ADE20K's label images use 0 for undefined. Older files have the second key.
    processor_config = source.read_json("preprocessor_config.json")
    reduces_labels = processor_config.get("do_reduce_labels", processor_config.get("reduce_labels"))
    return Model(
        adapter,
        classes,
        name=source.name,
        task=task,
        prepare=prepare,
        stride=None,
        first_label=1 if reduces_labels else 0,
        **normalization,
    )
