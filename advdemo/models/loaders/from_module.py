"""Wrapping of a custom `nn.Module` in a Model."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from advdemo.errors import InputError, format_value, summarize_exception
from advdemo.imaging import resize
from advdemo.models.class_names import declares_multi_label, deduplicate_names, read_class_names
from advdemo.models.determinism import check_deterministic, preserve_rng_state
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.introspection import (
    InputSpec,
    ends_in_sigmoid,
    get_forward_error,
    has_probability_output,
    has_unit_sum_output,
    infer_input_spec,
)
from advdemo.models.loaders.output_selection import (
    AmbiguousOutputError,
    DetectorModuleError,
    OutputKey,
)
from advdemo.models.loaders.wrappers import disable_wrappers, unwrap_module
from advdemo.models.model import CLASSIFICATION, MULTI_LABEL, SEGMENTATION, Model
from advdemo.utils.formatting import format_count

DEFAULT_TRIAL_SIZE = (224, 224)
PerChannel = Sequence[float] | float | Tensor


def _copy_module(module: nn.Module) -> nn.Module:
    """Return a float32 CPU copy of `module` in eval mode, with its outer wrappers disabled."""
    if not isinstance(module, nn.Module):
        raise InputError(
            f"The model has type {type(module).__name__}; pass a name, a path or an nn.Module."
        )
    # Checked before `eval`, because this class overrides `train` to start a training run.
    if type(module).__module__.startswith(("ultralytics.engine", "ultralytics.models")):
        if getattr(module, "task", None) == "classify":
            raise InputError("Pass the YOLO classifier's network, which is its `.model`.")
        raise DetectorModuleError
    module = disable_wrappers(module)
    # Pruning and weight norm leave non-leaf tensors on a layer, which `deepcopy` rejects.
    memo = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        with torch.no_grad():
            return copy.deepcopy(module, memo).cpu().float().eval()
    except Exception as error:  # A custom module may raise any type.
        raise InputError(
            f"The module cannot be copied to the CPU in eval mode ({summarize_exception(error)}); "
            "pass a plain nn.Module or a TorchScript one."
        ) from error


def _wrap_if_timm(adapter: Adapter) -> Model | None:
    """Return the Model that a timm classifier's config describes, or None for another module."""
    module = unwrap_module(adapter.network)
    if not (hasattr(module, "pretrained_cfg") and hasattr(module, "num_classes")):
        return None
    from advdemo.models.loaders.from_timm import wrap_timm_model

    return wrap_timm_model(adapter)


def _expand_to_channels(name: str, value: PerChannel, channel_count: int) -> list[float]:
    """Return one float per channel from the argument `name`, which has that many or just one."""
    values = torch.as_tensor(value).flatten()
    if len(values) not in (1, channel_count):
        raise InputError(
            f"The module takes {format_count(channel_count, 'channel', 'channels')}, but {name} "
            f"has {len(values)} values; pass one per channel."
        )
    return values.expand(channel_count).tolist()


def _resolve_class_names(
    classes: Sequence[str], timm_model: Model | None, class_count: int
) -> list[str]:
    """Return `classes` after validation, or if that is empty timm's names or numbered ones."""
    if isinstance(classes, str) or len(classes) not in (0, class_count):
        raise InputError(
            f"The module has {class_count} classes, so classes must be a list of {class_count} "
            f"names; got {format_value(classes)}."
        )
    if len(classes):
        return deduplicate_names(classes)
    if timm_model and len(timm_model.classes) == class_count:
        return timm_model.classes
    return read_class_names({}, class_count)


def _is_multi_label(adapter: Adapter, spec: InputSpec) -> bool:
    """Return whether the module returns independent probabilities, or its config says it does."""
    if adapter.gives_probabilities:
        return ends_in_sigmoid(adapter, spec) or not has_unit_sum_output(adapter, spec)
    config = getattr(unwrap_module(adapter.network), "config", None)
    return declares_multi_label({"problem_type": getattr(config, "problem_type", None)})


def _infer_input_and_output_key(
    adapter: Adapter, size: resize.Size, is_fixed: bool, class_count: int
) -> InputSpec:
    """Return an accepted input. With several outputs, set `adapter.output_key` by `class_count`."""
    try:
        return infer_input_spec(adapter, size, is_fixed)
    except AmbiguousOutputError as error:
        adapter.output_key = error.find_key(class_count)
        if adapter.output_key is None:
            raise
    return infer_input_spec(adapter, size, is_fixed)


@preserve_rng_state()
def wrap_module(
    module: nn.Module,
    classes: Sequence[str] = (),
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    input_size: resize.Size | None = None,
    outputs: Literal["logits", "probabilities"] | None = None,
    output_key: OutputKey | None = None,
    multi_label: bool | None = None,
    trial_size: resize.Size = DEFAULT_TRIAL_SIZE,
) -> Model:
    """Return a Model around a copy of `module`. `load_model` documents the arguments and errors."""
    adapter = Adapter(_copy_module(module))
    adapter.output_key = output_key
    timm_model = _wrap_if_timm(adapter)
    prepare: Callable[[Image.Image], Image.Image] | None = None
    if timm_model and not input_size:
        size = timm_model.prepare(Image.new("RGB", DEFAULT_TRIAL_SIZE)).size
        # A model built with `img_size` or `in_chans` still has its family's default config.
        if not get_forward_error(adapter, InputSpec(timm_model.channels, size)):
            input_size = size
            prepare = timm_model.prepare
    spec = _infer_input_and_output_key(
        adapter, input_size or trial_size, is_fixed=bool(input_size), class_count=len(classes)
    )
    adapter.gives_probabilities = has_probability_output(adapter, spec, outputs)
    with torch.no_grad():
        score_count = adapter.compute_raw_output(spec.create_zeros()).shape[1]
        logits = adapter(spec.create_zeros())
    is_classifier = logits[0, 0].numel() == 1
    task = CLASSIFICATION if is_classifier else SEGMENTATION
    if score_count > 1 and multi_label is None:
        multi_label = _is_multi_label(adapter, spec)
    if score_count > 1 and multi_label:
        if not is_classifier:
            raise InputError(
                "The module is a multi-label segmenter, with an independent sigmoid for each of "
                f"{score_count} classes, which is not supported. Return one class's channel, or "
                "pass multi_label=False to load_model if each pixel has exactly one class."
            )
        adapter.is_multi_label = True
        task = MULTI_LABEL
    if spec.multiple:
        prepare = partial(resize.shrink_image, multiple=spec.multiple)
    elif not prepare:
        prepare = partial(ImageOps.fit if is_classifier else Image.Image.resize, size=spec.size)
    if timm_model and timm_model.channels == spec.channels:
        mean = timm_model.mean if mean is None else mean
        std = timm_model.std if std is None else std
    model = Model(
        adapter,
        _resolve_class_names(classes, timm_model, logits.shape[1]),
        name=getattr(module, "original_name", type(module).__name__),
        task=task,
        channels=spec.channels,
        mean=_expand_to_channels("mean", 0 if mean is None else mean, spec.channels),
        std=_expand_to_channels("std", 1 if std is None else std, spec.channels),
        prepare=prepare,
        stride=32 if spec.multiple else None,
        multiple=spec.multiple or 1,
    )
    check_deterministic(model, spec.create_noise())
    return model
