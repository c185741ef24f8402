"""Scoring an adversarial image that external code produced, in the same way as an attack's."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from advdemo.attacks.custom_spec import SUBMITTED_METHOD
from advdemo.core.budget_checks import (
    BEFORE_RESIZING,
    check_epsilon,
    compute_linf_distance,
    score_before_rounding,
)
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_levels
from advdemo.errors import InputError, format_value
from advdemo.imaging.arrays import (
    ROUNDING_TOLERANCE,
    is_array,
    scale_to_levels,
    split_rows,
    to_numpy,
)
from advdemo.imaging.io import ImageSource, Pixels, open_upright, to_full_size_srgb
from advdemo.imaging.resize import Size
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import preprocess_image
from advdemo.runner.record import AttackRecord

UNBOUNDED_EPSILON = 255


def open_if_npy(source: ImageSource) -> ImageSource:
    """Memory-map `source` if it is the path of a .npy file; return any other source unchanged."""
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() != ".npy":
        return source
    try:
        return np.lib.format.open_memmap(source, mode="r")
    except (OSError, ValueError, EOFError, OverflowError):
        raise InputError(
            f"Cannot read {format_value(Path(source).name)} as a numeric array; "
            "check the path, or save it again with numpy.save."
        ) from None


class _FullSizeImage(NamedTuple):
    """An image before any resizing. It is converted in strips of rows, to bound memory use."""

    upright: Image.Image
    unrounded: np.ndarray | None
    """The values in [0, 1], if the source is a float array with no alpha channel."""

    @classmethod
    def from_source(cls, source: ImageSource) -> Self:
        upright = open_upright(source)
        array = to_numpy(source) if is_array(source) and upright.mode != "RGBA" else None
        return cls(upright, array if array is not None and array.dtype.kind == "f" else None)

    @property
    def size(self) -> Size:
        return self.upright.size

    def read_pixels(self, rows: slice) -> Pixels:
        """Return `rows` as H×W×3 uint8 in sRGB."""
        strip = self.upright.crop((0, rows.start, self.upright.width, rows.stop))
        return np.asarray(to_full_size_srgb(strip))

    def read_levels(self, rows: slice) -> Tensor:
        """Return `rows` as 1×3×H×W levels of 0–255, unrounded if the source is."""
        if self.unrounded is None:
            return to_levels(self.read_pixels(rows))
        levels = torch.from_numpy(np.atleast_3d(scale_to_levels(self.unrounded[rows])))
        return levels.permute(2, 0, 1).expand(1, 3, -1, -1)


def _format_size(size: Size) -> str:
    return f"{size[0]}×{size[1]}"


def _measure_linf(adversarial: _FullSizeImage, original: _FullSizeImage) -> float:
    """Return the L∞ distance in sRGB levels to the original, rounded or not, whichever is less."""
    candidates = [original]
    if original.unrounded is not None:
        candidates.append(original._replace(unrounded=None))
    return min(
        max(
            compute_linf_distance(adversarial.read_levels(rows), candidate.read_levels(rows))
            for rows in split_rows(*original.size)
        )
        for candidate in candidates
    )


def _round_within_epsilon(
    adversarial: _FullSizeImage, original: _FullSizeImage, epsilon: int
) -> ImageSource:
    """Return `adversarial` in 8 bits; if it was unrounded, clipped to `epsilon` around `original`.

    Two float arrays that are ε apart can round to ε + 1 apart.
    """
    if adversarial.unrounded is None:
        return adversarial.upright
    width, height = adversarial.size
    pixels = np.empty((height, width, 3), np.uint8)
    for rows in split_rows(width, height):
        centre = original.read_pixels(rows).astype(np.int16)
        pixels[rows] = adversarial.read_pixels(rows).clip(centre - epsilon, centre + epsilon)
    return pixels


def _read_original(sample: Sample, source: ImageSource | None, size: Size) -> _FullSizeImage:
    """Return the original at `size`: `source` at its full size, or else the sample's image.

    Raises InputError if neither has that size.
    """
    if source is not None and size == sample.source_size:
        return _FullSizeImage.from_source(source)
    if size != sample.size:
        raise InputError(
            f"The adversarial image is {_format_size(size)}, but the original is "
            f"{_format_size(sample.source_size)} and the working size of {sample.model.name} is "
            f"{_format_size(sample.size)}; check the model, attack the original.png from "
            "`predict`, and keep its size."
        )
    return _FullSizeImage.from_source(sample.original)


def parse_scoring_config(options: Mapping[str, Any]) -> AttackConfig:
    """Parse `options` into a config for `score_image`. `epsilon` defaults to no bound."""
    values = {name: value for name, value in options.items() if value is not None}
    config = AttackConfig.parse(
        {"method": SUBMITTED_METHOD, "epsilon": UNBOUNDED_EPSILON, **values}
    )
    if config.method != SUBMITTED_METHOD:
        raise InputError(f"score runs no attack; omit method={config.method!r}.")
    return config


def score_image(
    sample: Sample,
    adversarial: ImageSource,
    config: AttackConfig,
    original: ImageSource | None = None,
) -> AttackRecord:
    """Check `adversarial` against the budget, and score it as the result of an attack on `sample`.

    `config` comes from `parse_scoring_config`. `original` is the sample's image before resizing;
    with it, `adversarial` may have that size too, and is checked against ε before it is resized.
    Raises InputError for another size, a change beyond the budget, or non-finite logits.
    """
    model = sample.model
    submission = _FullSizeImage.from_source(adversarial)
    clean = _read_original(sample, original, submission.size)
    linf = _measure_linf(submission, clean)
    if submission.size == sample.source_size:
        remedy = "stay within ε of this original, and save as PNG, since JPEG changes pixels"
    else:
        remedy = "start from the original.png from `predict`, stay within ε, and save as PNG"
    check_epsilon(linf, config.epsilon, "The adversarial image", remedy)

    rounded = _round_within_epsilon(submission, clean, config.epsilon)
    levels = to_levels(preprocess_image(rounded, model, size=config.size).original, model.channels)
    # Resampling can increase the distance, which is not the submission's fault.
    resized_linf = int(compute_linf_distance(levels, to_levels(sample.original, model.channels)))
    if config.epsilon == UNBOUNDED_EPSILON or resized_linf > config.epsilon:
        config = config.model_copy(update={"epsilon": resized_linf})

    def yield_submission(problem: AttackProblem) -> Iterator[AttackStep]:
        """Act as an attack whose only step is the submitted image."""
        image = levels.to(problem.device)
        if not problem.threat_model.is_within_budget(image):
            raise InputError("Pixels outside the allowed region have changed; restore them.")
        yield problem.build_final_step(1, image, problem.compute_loss)

    record = AttackRun(sample, config, yield_submission).run_to_completion()
    if record.stop_reason == "not-finite":
        raise InputError("The model gives NaN or infinity for this image; use another model.")
    extra_metrics: Mapping[str, float] = {}
    if submission.size != sample.size:
        extra_metrics = {BEFORE_RESIZING: math.ceil(linf - ROUNDING_TOLERANCE)}
    elif not config.against:
        unrounded = submission.read_levels(slice(0, submission.upright.height))
        extra_metrics = score_before_rounding(unrounded, model, record.goal)
    return replace(record, costs={**record.costs, **extra_metrics})


def score_sample(sample: Sample, adversarial: Sample, config: AttackConfig) -> AttackRecord:
    """Score an image that is already at the working size, as a server's uploads are.

    If it was resized, its full-size change is unknown: `epsilon` is rejected, and a note says so.
    """
    valid_sizes = dict.fromkeys([sample.size, sample.source_size])
    if adversarial.source_size not in valid_sizes:
        raise InputError(
            f"That image is {_format_size(adversarial.source_size)}, so it was not made from the "
            "photo on show; open its original first, or choose an image of "
            f"{' or '.join(map(_format_size, valid_sizes))}."
        )
    if adversarial.source_size == sample.size:
        return score_image(sample, adversarial.original, config)
    prefix = f"Both images were {sample.task.resize_description.lower()} for the model"
    if config.epsilon != UNBOUNDED_EPSILON:
        raise InputError(
            f"{prefix}, so ε = {config.epsilon} cannot be checked on the uploaded files; "
            "leave epsilon out, or use `advdemo score`."
        )
    note = (
        f"{prefix}, which can undo an attack. The change was measured after that; "
        "the uploaded files may differ by more."
    )
    return replace(score_image(sample, adversarial.original, config), notes=(note,))
