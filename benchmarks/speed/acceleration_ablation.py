"""The speedup from each optimisation in the engine, measured by disabling it."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import median, quantiles
from typing import NamedTuple
from unittest.mock import Mock, patch

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

import advdemo
from advdemo.core.tensors import to_levels
from advdemo.models import devices
from advdemo.models.acceleration import engine, model_transforms
from advdemo.models.acceleration.engine import Engine, select_engine
from advdemo.models.model import Model
from advdemo.paths import ASSETS
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Options

PAIR_COUNT = 15
WARM_UP_COUNT = 2
Workload = Callable[[], object]


def _load_example_image(model: Model) -> Image.Image:
    file_name = "pedestrians.png" if model.stride else "cat.jpg"
    return model.prepare(Image.open(ASSETS / "examples" / file_name).convert("RGB"))


def _build_gradient_workload(model: Model) -> Workload:
    levels = to_levels(np.array(_load_example_image(model))).requires_grad_()
    compute_logits = select_engine(model, gradient_calls=99).forward
    labels = model(levels.detach() / 255).argmax(dim=1)
    return lambda: torch.autograd.grad(F.cross_entropy(compute_logits(levels), labels), levels)


def _build_query_workload(model: Model) -> Workload:
    levels = to_levels(np.array(_load_example_image(model)))
    return partial(select_engine(model, queries=999).query, levels)


def _build_rispp_workload(model: Model) -> Workload:
    options: Options = {"method": "rispp", "tries": 300, "stop_when_fooled": False}
    return partial(advdemo.attack, _load_example_image(model), model, **options)


WORKLOAD_BUILDERS = {
    "gradient": _build_gradient_workload,
    "query": _build_query_workload,
    "rispp": _build_rispp_workload,
}


class Ablation(NamedTuple):
    """An optimisation that is disabled by setting `attribute` of `target` to `replacement`."""

    name: str
    workload_name: str
    model_names: tuple[str, ...]
    target: object
    attribute: str
    replacement: object = Mock()


DEEPLAB = "camvid-deeplab"
MOBILE = "camvid-mobile"
BFLOAT16 = "bfloat16"
PREFETCH = "prefetch"
ABLATIONS = (
    Ablation(
        "folding", "gradient", (DEEPLAB, MOBILE, "resnet50"), model_transforms, "fold_batch_norms"
    ),
    Ablation(
        "channels last", "gradient", (DEEPLAB, MOBILE, "resnet50"), Model, "use_channels_last"
    ),
    Ablation("Winograd", "gradient", (DEEPLAB, "detr"), model_transforms, "use_winograd"),
    Ablation(
        BFLOAT16,
        "gradient",
        (DEEPLAB, "resnet18", "resnet50", "vit", "detr"),
        devices,
        "has_fast_bfloat16",
        lambda: False,
    ),
    Ablation(
        "ONNX Runtime",
        "query",
        ("mobilenetv3", "resnet50", "vit"),
        engine,
        "_is_exported",
        lambda _: False,
    ),
    Ablation(PREFETCH, "rispp", ("mobilenetv3",), Engine, "has_spare_cores", False),
)


def _time_ablation(ablation: Ablation, model_name: str) -> dict[str, list[float]]:
    """Return PAIR_COUNT timings of each variant, alternating which variant runs first."""
    # On one thread, CPU time equals wall-clock time and is less sensitive to system load.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    variants: dict[str, Callable[[], AbstractContextManager[object]]] = {
        "enabled": nullcontext,
        "disabled": partial(
            patch.object, ablation.target, ablation.attribute, ablation.replacement
        ),
    }
    build_workload = WORKLOAD_BUILDERS[ablation.workload_name]
    workloads = {}
    times: dict[str, list[float]] = {variant: [] for variant in variants}
    with patch.object(devices, "has_fast_bfloat16", lambda: ablation.name == BFLOAT16):
        for variant, apply_variant in variants.items():
            with apply_variant():
                workloads[variant] = build_workload(advdemo.load_model(model_name))
                for _ in range(WARM_UP_COUNT):
                    workloads[variant]()
        variant_order = list(variants)
        for _ in range(PAIR_COUNT):
            for variant in variant_order:
                with variants[variant]():
                    start_time = clock()
                    workloads[variant]()
                    times[variant].append(clock() - start_time)
            variant_order.reverse()
    return times


def measure_acceleration_ablation(context: Context) -> Iterator[Measurement]:
    is_supported = {BFLOAT16: devices.has_fast_bfloat16(), PREFETCH: torch.get_num_threads() > 1}
    for ablation in ABLATIONS:
        if not is_supported.get(ablation.name, True):
            continue
        for model_name in context.limit_cases(list(ablation.model_names)):
            label = f"{ablation.name}: {ablation.workload_name} on {model_name}"
            times = context.cache.get_or_compute(label, _time_ablation, ablation, model_name)
            enabled, disabled = times["enabled"], times["disabled"]
            yield Measurement(
                label, "median time", median(enabled), "s", "disabled", median(disabled)
            )
            lower, middle, upper = quantiles(np.divide(disabled, enabled))
            yield Measurement(label, "lower quartile speedup", lower, "ratio", "disabled")
            yield Measurement(label, "median speedup", middle, "ratio", "disabled")
            yield Measurement(label, "upper quartile speedup", upper, "ratio", "disabled")
