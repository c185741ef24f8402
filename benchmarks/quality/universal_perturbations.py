"""The bundled patch and noise on held-out images, and patch training against ART's."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import advdemo
from advdemo.core.tensors import compute_reference_logits, to_levels
from advdemo.core.universal_perturbations import UniversalNoise
from advdemo.imaging.patch_transform import compute_diameter
from advdemo.runner.config import AttackConfig
from advdemo.universal.config import TrainingConfig
from advdemo.universal.eot_transforms import MAX_ROTATION_DEGREES
from advdemo.universal.strategies import PatchStrategy
from advdemo.universal.training_set import TrainingExample
from advdemo.utils.atomic_write import open_atomically
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, summarize_runs
from benchmarks.timing import use_single_thread

MODEL_NAME = "resnet18"
TARGET_CLASS = "toaster"
PLACEMENTS_PER_IMAGE = 3
ART_TRAINING_SECONDS = 600
ART_BATCH_SIZE = 8
ART_LEARNING_RATE = 0.05
ITERATION_COUNTS = (500, 1000, 2000, 4000)


def _compute_success_rates(
    context: Context, patch: Tensor, condition_count: int
) -> dict[str, list[float]]:
    """Return each test image's success rate under the first `condition_count` test conditions.

    Placements are seeded, so every patch gets the same ones.
    """
    config = AttackConfig.parse({"target": TARGET_CLASS})
    examples = []
    for path in context.limit_cases(context.list_imagenet_test_images()):
        sample = advdemo.predict(path, MODEL_NAME)
        examples.append(
            TrainingExample("", sample.original, sample.task.build_goal(sample, config))
        )
    model = sample.model
    success_rates = {}
    conditions = list(PatchStrategy(TrainingConfig(), model).validation_transforms.items())
    for condition, apply_patch in conditions[:condition_count]:
        rng = np.random.default_rng(0)
        successes = [
            example.goal.compute_score(
                compute_reference_logits(model, apply_patch(patch, example, rng))
            )["fooled"]
            for example in examples
            for _ in range(PLACEMENTS_PER_IMAGE)
        ]
        rates = np.reshape(successes, (-1, PLACEMENTS_PER_IMAGE)).mean(axis=1)
        success_rates[condition] = rates.tolist()
    return success_rates


def _compute_mean_success_rate(context: Context, patch: Tensor) -> float:
    (rates,) = _compute_success_rates(context, patch, condition_count=1).values()
    return float(np.mean(rates))


def measure_toaster_patch(context: Context) -> Iterator[Measurement]:
    patch = advdemo.load_learned("toaster").perturbation.levels
    success_rates = context.cache.get_or_compute(
        "toaster", _compute_success_rates, context, patch, condition_count=3
    )
    for condition, rates in success_rates.items():
        yield Measurement(condition, "count", len(rates), "cases")
        yield Measurement(condition, "success rate", float(np.mean(rates)), "fraction")
        yield Measurement(condition, "failed at every placement", rates.count(0), "cases")


def _score_noise(name: str, image_paths: list[Path]) -> list[Metrics]:
    """Score a bundled noise pattern on the images in which the model predicts its erased class."""
    noise = advdemo.load_learned(name)
    scores = []
    for path in image_paths:
        sample = advdemo.predict(path, noise.options["model"])
        if noise.options["erase"] in sample.classes:
            goal = sample.task.build_goal(sample, AttackConfig.parse(noise.options))
            adversarial = UniversalNoise(noise.perturbation.levels).apply_to(
                to_levels(sample.original)
            )
            scores.append(goal.compute_score(sample.model(adversarial / 255)))
    return scores


def measure_no_pedestrians(context: Context) -> Iterator[Measurement]:
    name = "no-pedestrians"
    paths = context.limit_cases(context.list_camvid_test_images())
    scores = context.cache.get_or_compute(name, _score_noise, name, paths)
    yield Measurement(name, "count", len(scores), "cases")
    if scores:
        yield from summarize_runs(name, scores, "hidden", "fraction", ["mean", "min"])
        yield from summarize_runs(name, scores, "preserved", "fraction", ["mean", "min"])


def _train_art_patch(context: Context) -> Metrics:
    """Train ART's patch on advdemo's training split, for exactly the condition that is scored."""
    from art.attacks.evasion import AdversarialPatchPyTorch
    from art.estimators.classification import PyTorchClassifier

    paths = context.list_imagenet_tuning_images()
    training_paths = paths[: round(len(paths) * (1 - TrainingConfig().hold_back))]
    samples = [advdemo.predict(path, MODEL_NAME) for path in training_paths]
    model, size = samples[0].model, samples[0].size
    images = torch.cat([to_levels(sample.original) / 255 for sample in samples]).numpy()
    targets = np.full(len(images), model.classes.index(TARGET_CLASS))
    diameter = compute_diameter(TrainingConfig().area, size)
    classifier = PyTorchClassifier(
        model.flat(),
        torch.nn.CrossEntropyLoss(),
        (3, *size),
        len(model.classes),
        clip_values=(0, 1),
    )
    attack = AdversarialPatchPyTorch(
        classifier,
        rotation_max=MAX_ROTATION_DEGREES,
        scale_min=diameter / size[0] - 0.001,
        scale_max=diameter / size[0],
        learning_rate=ART_LEARNING_RATE,
        max_iter=1,
        batch_size=ART_BATCH_SIZE,
        patch_shape=(3, round(diameter), round(diameter)),
        verbose=False,
    )
    checkpoint_path = context.cache.directory / "art-patch.pt"
    seconds = 0.0
    if checkpoint_path.exists():
        attack._patch.data, optimizer_state, seconds = torch.load(checkpoint_path)
        attack._optimizer.load_state_dict(optimizer_state)
    while seconds < ART_TRAINING_SECONDS:
        start_time = time.process_time()
        attack.generate(images, targets)
        seconds += time.process_time() - start_time
        with open_atomically(checkpoint_path) as file:
            torch.save((attack._patch.data, attack._optimizer.state_dict(), seconds), file)
    patch = (255 * attack._patch.detach()[None]).round().float()
    return {
        "single-thread CPU time": seconds,
        "success rate": _compute_mean_success_rate(context, patch),
    }


def _train_advdemo_patch(context: Context, iterations: int) -> Metrics:
    """Time the whole `learn` call, which includes loading the images and validation."""
    with tempfile.TemporaryDirectory() as directory:
        for path in context.list_imagenet_tuning_images():
            shutil.copy(path, directory)
        start_time = time.process_time()
        result = advdemo.learn(directory, MODEL_NAME, target=TARGET_CLASS, iterations=iterations)
        seconds = time.process_time() - start_time
    success_rate = _compute_mean_success_rate(context, result.perturbation.levels)
    return {"single-thread CPU time": seconds, "success rate": success_rate}


def measure_patch_training_speed(context: Context) -> Iterator[Measurement]:
    """Train for more and more iterations until the success rate reaches ART's."""
    with use_single_thread():
        art_run = context.cache.get_or_compute("ART", _train_art_patch, context)
        for count in ITERATION_COUNTS:
            run = context.cache.get_or_compute(str(count), _train_advdemo_patch, context, count)
            if run["success rate"] >= art_run["success rate"]:
                break
    for metric, unit in (("success rate", "fraction"), ("single-thread CPU time", "s")):
        yield Measurement("toaster patch", metric, run[metric], unit, "ART", art_run[metric])
