"""The standard attacks and `smallest-l2` against other libraries, on ImageNet, in 8 bits."""

import io
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import foolbox
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import advdemo
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_levels
from advdemo.models.acceleration.engine import select_engine
from advdemo.models.factory import get_cached_model
from benchmarks.baselines import ddn, fmn, torchattacks
from benchmarks.context import Context, sample_evenly
from benchmarks.measurement import Measurement, Metrics, Options, summarize_runs
from benchmarks.timing import use_single_thread

MODEL_NAME = "mobilenetv3"
IMAGE_COUNT = 40
TIMED_IMAGE_COUNT = 8
BATCH_SIZE = 8
QUERY_COUNT = 500
# With abort_early it would use half of its gradient calls and find a much larger perturbation.
CARLINI_WAGNER = foolbox.attacks.L2CarliniWagnerAttack(5, 40, initial_const=0.1, abort_early=False)
BaselineAttack = Callable[[nn.Module, Tensor, Tensor], Tensor]


def _wrap_torchattacks(name: str, **settings: Any) -> BaselineAttack:
    attack_class = getattr(torchattacks, name)
    return lambda model, images, labels: attack_class(model, **settings)(images, labels)


def _wrap_foolbox(attack: foolbox.attacks.base.MinimizationAttack) -> BaselineAttack:
    def run_attack(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return attack.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), images, labels)

    return run_attack


class Comparison(NamedTuple):
    options: Options
    baselines: dict[str, BaselineAttack]

    @property
    def is_minimum_norm(self) -> bool:
        return "epsilon" not in self.options


COMPARISONS = {
    "pgd": Comparison(
        {"epsilon": 1},
        {"torchattacks": _wrap_torchattacks("PGD", eps=1 / 255, alpha=1 / 255, steps=20)},
    ),
    "mi-fgsm": Comparison(
        {"epsilon": 1},
        {"torchattacks": _wrap_torchattacks("MIFGSM", eps=1 / 255, alpha=0.1 / 255, steps=10)},
    ),
    "deepfool": Comparison({}, {"Foolbox": _wrap_foolbox(foolbox.attacks.L2DeepFoolAttack())}),
    "smallest-l2": Comparison(
        {}, {"DDN": partial(ddn, steps=100), "FMN": partial(fmn, norm=2, steps=100)}
    ),
    # advdemo counts the query of the initial stripes, and torchattacks does not.
    "square": Comparison(
        {"epsilon": 8, "tries": QUERY_COUNT + 1},
        {
            "torchattacks": _wrap_torchattacks(
                "Square", eps=8 / 255, n_queries=QUERY_COUNT, p_init=0.05
            )
        },
    ),
    "carlini-wagner": Comparison({}, {"Foolbox": _wrap_foolbox(CARLINI_WAGNER)}),
}


class _AcceleratedClassifier(nn.Module):
    """The model on advdemo's engine, for baseline runs that are not timed."""

    def __init__(self) -> None:
        super().__init__()
        self.model = get_cached_model(MODEL_NAME)
        self._engine = select_engine(self.model, gradient_calls=QUERY_COUNT, queries=QUERY_COUNT)

    def forward(self, images: Tensor) -> Tensor:
        compute_logits = self._engine.forward if images.requires_grad else self._engine.query
        return compute_logits(255 * images).flatten(1)


def _run_advdemo(method: str, image_path: Path) -> Metrics:
    """Attack, and verify the reported success on the image decoded from a PNG."""
    start_time = time.process_time()
    result = advdemo.attack(image_path, MODEL_NAME, method=method, **COMPARISONS[method].options)
    seconds = time.process_time() - start_time
    png = io.BytesIO()
    Image.fromarray(result.adversarial).save(png, "PNG", compress_level=0)
    caption = advdemo.predict(Image.open(png), MODEL_NAME).prediction.caption
    is_fooled = caption != result.before.caption
    assert is_fooled == result.succeeded
    l2 = result.metrics["l2"] if is_fooled else np.inf
    return {"fooled": is_fooled, "l2": l2, "cpu_time": seconds}


def _compute_perturbations(
    attack: BaselineAttack, network: nn.Module, image_paths: list[Path]
) -> list[tuple[Sample, Tensor]]:
    """Attack the images as one batch, and return each sample with its perturbation in levels."""
    torch.manual_seed(0)
    samples = [advdemo.predict(path, MODEL_NAME) for path in image_paths]
    levels = torch.cat([to_levels(sample.original) for sample in samples])
    labels = torch.stack([sample.logits.argmax() for sample in samples])
    adversarial = 255 * attack(network.eval(), levels / 255, labels).detach()
    # Foolbox returns a black image when it fails.
    has_result = adversarial.any(dim=(1, 2, 3), keepdim=True)
    return list(zip(samples, torch.where(has_result, adversarial - levels, 0), strict=True))


@torch.no_grad()
def _compute_successful_l2(sample: Sample, perturbation: Tensor, network: nn.Module) -> float:
    """Return the L2 norm after rounding to 8 bits, or infinity if the label is unchanged."""
    levels = to_levels(sample.original)
    adversarial = (levels + perturbation).clamp(0, 255).round()
    is_fooled = network(adversarial / 255).argmax() != sample.logits.argmax()
    return float((adversarial - levels).norm()) if is_fooled else np.inf


def _run_baseline(method: str, baseline_name: str, image_paths: list[Path]) -> list[Metrics]:
    """Attack a batch. A minimum-norm perturbation that rounding undoes is scaled up for `l2`."""
    comparison = COMPARISONS[method]
    network = _AcceleratedClassifier()
    runs = []
    attack = comparison.baselines[baseline_name]
    for sample, perturbation in _compute_perturbations(attack, network, image_paths):
        l2 = _compute_successful_l2(sample, perturbation, sample.model)
        is_fooled = l2 < np.inf
        scale = 1.0
        while l2 == np.inf and comparison.is_minimum_norm and perturbation.any() and scale < 100:
            scale *= 1.05
            l2 = _compute_successful_l2(sample, scale * perturbation, network)
        runs.append({"fooled": is_fooled, "l2": l2})
    return runs


def _select_images(context: Context, count: int) -> list[Path]:
    return context.limit_cases(sample_evenly(context.list_imagenet_test_images(), count))


def measure_standard_attacks(context: Context) -> Iterator[Measurement]:
    paths = _select_images(context, IMAGE_COUNT)
    for method, comparison in COMPARISONS.items():
        runs = [
            context.cache.get_or_compute(f"{path.name} {method}", _run_advdemo, method, path)
            for path in paths
        ]
        yield Measurement(method, "count", len(runs), "cases")
        for name in comparison.baselines:
            baseline_runs = []
            for start in range(0, len(paths), BATCH_SIZE):
                batch = paths[start : start + BATCH_SIZE]
                baseline_runs += context.cache.get_or_compute(
                    f"{start} {method} {name}", _run_baseline, method, name, batch
                )
            yield from summarize_runs(
                method, runs, "fooled", "cases", ["total"], name, baseline_runs
            )
            if comparison.is_minimum_norm:
                statistics = ["median", "max"]
                yield from summarize_runs(
                    method, runs, "l2", "levels", statistics, name, baseline_runs
                )
                ratios = [
                    {"l2_ratio": run["l2"] / baseline_run["l2"]}
                    for run, baseline_run in zip(runs, baseline_runs, strict=True)
                ]
                yield from summarize_runs(method, ratios, "l2_ratio", "ratio", statistics, name)


def _time_attacks(method: str, image_path: Path) -> dict[str, float]:
    """Return the CPU seconds of advdemo and of each baseline on the unaccelerated model."""
    times = {}
    for name, attack in COMPARISONS[method].baselines.items():
        start_time = time.process_time()
        network = get_cached_model(MODEL_NAME).flat()
        ((sample, perturbation),) = _compute_perturbations(attack, network, [image_path])
        _compute_successful_l2(sample, perturbation, sample.model)
        times[name] = time.process_time() - start_time
    return times | {"advdemo": _run_advdemo(method, image_path)["cpu_time"]}


def measure_standard_attack_speed(context: Context) -> Iterator[Measurement]:
    """Compare CPU time on one thread."""
    paths = _select_images(context, TIMED_IMAGE_COUNT)
    with use_single_thread():
        _time_attacks("deepfool", paths[0])  # Warm-up.
        for method, comparison in COMPARISONS.items():
            runs = [
                context.cache.get_or_compute(f"{path.name} {method}", _time_attacks, method, path)
                for path in paths
            ]
            times = np.array([run["advdemo"] for run in runs])
            for name in comparison.baselines:
                baseline_times = np.array([run[name] for run in runs])
                yield Measurement(
                    method,
                    "mean single-thread CPU time",
                    times.mean(),
                    "s",
                    name,
                    baseline_times.mean(),
                )
                yield Measurement(
                    method, "min speedup", (baseline_times / times).min(), "ratio", name
                )
